"""The campaign's checker notices each broken promise, and only those."""

import pytest

from agent_reach.results import Outcome, Result
from tests.chaos.checker import broken_promises
from tests.chaos.provider_log import Arrival
from tests.chaos.traffic import Told


def check(applied, told, recorded):
    """Calls for one write. Each argument maps a call's trace id to what one witness saw."""

    def results(outcomes):
        return {
            call: outcome and Result(Outcome(outcome), {"write": 7}, trace_id=call)
            for call, outcome in outcomes.items()
        }

    return broken_promises(
        [Arrival(7, call, "primary", applied=was) for call, was in applied.items()],
        [Told(7, call, result=result) for call, result in results(told).items()],
        results(recorded),
    )


@pytest.mark.parametrize(
    ("applied", "told", "recorded", "complaint"),
    [
        ({"a": True, "b": True}, {"a": None, "b": "OK"}, {"a": "OK", "b": "OK"}, "applied 2 times"),
        ({"a": False}, {"a": "OK"}, {"a": "OK"}, "a client has OK, but it was not applied"),
        ({"a": False}, {"a": None}, {"a": "OK"}, "the ledger has OK, but it was not applied"),
        ({"a": True}, {"a": "FAILED"}, {"a": "OK"}, "a client has FAILED, but it was applied"),
        ({"a": True}, {"a": None}, {"a": "FAILED"}, "the ledger has FAILED, but it was applied"),
        ({"a": True}, {"a": "OK"}, {"a": "UNKNOWN"}, "a client has OK, but the ledger has not"),
        ({"a": True}, {"a": None}, {"a": "PENDING"}, "never settled"),
        ({"a": True}, {"a": None}, {}, "sent without a record"),
    ],
)
def test_a_broken_promise_is_named(applied, told, recorded, complaint):
    assert f"write 7: {complaint}" in check(applied, told, recorded)


def test_a_failed_call_is_not_blamed_for_what_a_later_one_applied():
    outcomes = {"a": "FAILED", "b": "OK"}
    assert check({"a": False, "b": True}, outcomes, outcomes) == []
