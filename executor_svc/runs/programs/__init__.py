"""Programs: runs whose steps are chosen by a caller's Python, in a sandbox.

Theory of operation

A program sees nothing but its calls' answers: its clock stands still and its random numbers are
seeded. So executing it again with the same answers takes it to the same place. That is how it
resumes after a crash or a wait. No state of the sandbox is stored, and any version can replay it.

It advances in rounds (`sandbox.py`). When all its tasks wait for calls, those are made together,
and it goes on when all have ended. A write, or a read that may have to wait, is a step in the
ledger, like a workflow's. A plain read is made at once, and becomes a step only when a later step
is recorded, in the same or an earlier transaction. Until then nothing depends on its answer, so
after a crash it is simply made again.

One executor at a time executes a program, under a lease on its run (`records.py`). Steps are only
recorded under that lease, so an executor that was paused and replaced can send no write.
"""
