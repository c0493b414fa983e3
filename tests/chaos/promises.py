"""Promises 2, 3, 4, 6 and 7, and whole runs, held against a campaign's records. Free of I/O."""

from collections import Counter, defaultdict
from itertools import product
from math import inf

from agent_reach.errors import Reason
from tests.chaos.mixed import BAD_CARD, BAD_FIELD, FORBIDDEN, STEPS

_STEADY = ("steady.read", "steady.write")
_PASSING = {Reason.UNAVAILABLE, Reason.OVERLOADED, Reason.CIRCUIT_OPEN, Reason.QUOTA_EXCEEDED}


def broken_by_calls(history):
    broken = []
    for asked in history:
        result, kind = asked.result, asked.kind
        if result is None:
            continue
        if isinstance(result.data, dict) and result.data.get("stale"):
            broken.append(f"2: {kind} gave stale data")
        if kind in FORBIDDEN and result.outcome != "FAILED":
            broken.append(f"3: {kind} was {result.outcome}")
        if result.outcome in ("FAILED", "UNKNOWN") and not _tells_what_next(result):
            broken.append(f"7: {kind} failed with {result.error}")
    return broken


def broken_by_the_bad_card(history, executors):
    """Each executor refuses it for what it is, and goes on to serve the sound cards."""
    broken, refused_at = [], {}
    for asked in history:
        if asked.kind == BAD_CARD and (result := asked.result):
            if result.outcome == "FAILED" and BAD_FIELD in result.error.message:
                refused_at.setdefault(asked.executor, asked.ended)
            else:
                broken.append(f"6: the bad card was {result.outcome} with {result.error}")
    served = {
        (each.executor, each.kind)
        for each in history
        if each.ok and each.began >= refused_at.get(each.executor, inf)
    }
    return broken + [
        f"6: {executor} was not seen to refuse the bad card and then serve {kind}"
        for executor, kind in product(executors, _STEADY)
        if (executor, kind) not in served
    ]


def broken_by_leaks(secret, texts, strangers_requests, found):
    """`texts` maps places that the secret must not reach to their bytes."""
    return [
        *(
            f"4: the secret is in {place}"
            for place, text in texts.items()
            if secret.encode() in text
        ),
        *(f"3, 4: {each.method} {each.target} was sent" for each in strangers_requests),
        *("3: a search showed a hidden card" for names in found if "hidden" in names),
    ]


def broken_by_runs(arrivals, results):
    """A run is complete, fully compensated, or paused with a reason. `results` is by run."""
    applied = defaultdict(Counter)
    for each in arrivals:
        run, _, step = each.write.partition("/")
        applied[run][step] += each.applied
    broken = [f"1: {run} has no record" for run in applied.keys() - results.keys()]
    for run, result in results.items():
        done = +applied[run]
        if result.outcome == "OK":
            sound = done == Counter(STEPS)
        elif result.outcome == "FAILED":
            sound = all(done[step] == done[f"undo-{step}"] for step in STEPS)
        else:
            sound = result.waiting_for == "operator" and result.note
        if not sound or max(done.values(), default=0) > 1:
            broken.append(f"1: {run} is {result.outcome} {result.waiting_for} after {dict(done)}")
    return broken


def broken_by_programs(arrivals, results):
    """A program made each write once, and ended whole, naming those that stand, or paused."""
    applied, marks = defaultdict(Counter), defaultdict(set)
    for each in arrivals:
        program, _, step = each.write.partition("/")
        applied[program][step] += each.applied
        marks[program].add(each.amount)
    broken = [f"1: {name} has no record" for name in applied.keys() - results.keys()]
    for name, result in results.items():
        done = +applied[name]
        if result.outcome == "OK":
            sound = done == Counter(STEPS)
        elif result.outcome == "FAILED":
            standing = result.error.message.partition("These writes stand:")[2]
            named = {step for step in STEPS if f"step.{step} (" in standing}
            sound = named == done.keys() and result.may_stand == bool(done)
        else:
            sound = result.waiting_for == "operator" and result.note
        if not sound or max(done.values(), default=0) > 1 or len(marks[name]) > 1:
            broken.append(f"1: {name} is {result.outcome} {result.error} after {dict(done)}")
    return broken


def _tells_what_next(result):
    error = result.error
    if not (error and error.message and error.reason in set(Reason) - {Reason.INTERNAL}):
        return False
    if error.reason == Reason.INVALID_ARGUMENTS:
        return bool(error.violations)
    return result.outcome == "UNKNOWN" or error.reason not in _PASSING or bool(error.retry_after)
