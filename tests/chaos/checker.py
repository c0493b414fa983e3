"""Holds the providers' log against the clients' history and the ledger. Free of I/O.

A call is known by its trace id, so a FAILED call is not blamed for what a later one applied.
"""

from collections import Counter

from agent_reach.results import Outcome


def broken_promises(arrivals, history, ledger):
    """One line for each, naming the write. `ledger` maps trace ids to recorded results."""
    applied = [each for each in arrivals if each.applied]
    applied_by = {each.trace_id: each.write for each in applied}
    write_of = {each.trace_id: each.write for each in history}
    broken = [
        f"write {write}: applied {times} times"
        for write, times in Counter(each.write for each in applied).items()
        if times > 1
    ]

    def judge(witness, write, trace_id, result):
        # A replay carries the trace id of the call that it replays.
        if result.ok and applied_by.get(result.trace_id) != write:
            broken.append(f"write {write}: {witness} has OK, but it was not applied")
        if result.outcome is Outcome.FAILED and {trace_id, result.trace_id} & applied_by.keys():
            broken.append(f"write {write}: {witness} has FAILED, but it was applied")

    for told in history:
        if (result := told.result) is None:
            continue
        judge("a client", told.write, told.trace_id, result)
        if result.ok and result.data != {"write": told.write}:
            broken.append(f"write {told.write}: a client got the answer {result.data}")
        recorded = ledger.get(result.trace_id)
        warned = any("not recorded yet" in each for each in result.warnings)
        if result.ok and not warned and not (recorded and recorded.ok):
            broken.append(f"write {told.write}: a client has OK, but the ledger has not")
    for trace_id, result in ledger.items():
        judge("the ledger", write_of[trace_id], trace_id, result)
        if result.outcome is Outcome.PENDING:
            broken.append(f"write {write_of[trace_id]}: never settled")
    broken += [
        f"write {each.write}: sent without a record"
        for each in arrivals
        if each.trace_id not in ledger
    ]
    return broken
