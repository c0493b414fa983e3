"""The ledger of writes and parked calls, which keeps each write to at most once.

Theory of operation

A write has a row before anything is sent (`row.py` has its states). To send, an executor must claim
the row, for no longer than the call's deadline and a margin. It settles the claim with the result
before it answers. A second call with the same key finds the row, and waits for it or replays it.
`repeats.py` decides the same for identical calls without a key.

A claim that expires unsettled becomes UNKNOWN, and never free: an executor that is only paused
looks like a dead one, and may yet send. Only its late OK, a card's `verify` read or a person ends
that doubt. `owners.py` can tell that a process on this machine is dead, which only saves the wait.

Every change is a step (`rules.py`): a plain function that reads and writes rows through a
`Transaction`. One writer in each executor (`writer.py`) runs the queued steps in order, in one
database transaction that first takes a lock which all executors share. So steps run one at a time
everywhere, and claims, locks and counts need no reasoning about races. A step says beforehand which
rows it needs, so that a batch reads and writes them all at once (`transaction.py`). All times are
the database's, on a clock that never goes back (`db/database.py`).

A call that must wait, for an approver or for capacity, is a WAITING row with a time to look again.
`resumer.py` in any executor hands such rows back to the pipeline, where they are admitted and
claimed anew, at the pace that `pacing.py` gives their queue. Calls that wait for a lock are served
in order (`lock_queues.py`), and no waiter polls by itself (`watching.py`). A workflow's or a
program's run is a row too, with its steps as child rows; see `runs/`.

If the database is down, nothing is claimed and so nothing is sent. A settlement that fails is kept
in memory and tried again. If that is lost too, the claim expires as UNKNOWN, which is still true.
"""
