"""Each of the cluster's checks can fail."""

import pytest

from agent_reach.results import Failure, Outcome, Result
from tests.chaos import promises
from tests.chaos.mixed import BAD_CARD, BAD_FIELD, Asked
from tests.chaos.provider_log import Arrival
from tests.support.provider import Received


def result(outcome, **fields):
    return Result(outcome=Outcome(outcome), **fields)


@pytest.mark.parametrize(
    ("kind", "told", "promise"),
    [
        ("flaky.aged", result("OK", data={"stale": True}), "2"),
        ("hidden", result("OK"), "3"),
        ("flaky.dead", result("FAILED", error=Failure("UNAVAILABLE", "It is down.")), "7"),
        ("flaky.dead", result("FAILED", error=Failure("INTERNAL", "Oh.")), "7"),
    ],
)
def test_a_bad_call_is_caught(kind, told, promise):
    broken = promises.broken_by_calls([Asked(kind, "executor-a", 1, 2, told)])
    assert [each.partition(":")[0] for each in broken] == [promise]


@pytest.mark.parametrize(
    ("steps", "told"),
    [
        ("reserve charge", result("OK")),
        ("reserve charge charge ship", result("OK")),
        ("reserve charge undo-reserve", result("FAILED")),
        ("reserve", result("PENDING", waiting_for="children")),
        ("reserve", None),
    ],
)
def test_a_run_that_is_half_done_is_caught(steps, told):
    arrivals = [Arrival(f"r/{step}", "", "", applied=True) for step in steps.split()]
    assert promises.broken_by_runs(arrivals, {"r": told} if told else {})


def stopped(reason, message):
    return result("FAILED", error=Failure(reason, message))


@pytest.mark.parametrize(
    ("steps", "marks", "told"),
    [
        ("reserve charge", "11", result("OK")),
        ("reserve charge ship", "112", result("OK")),
        ("reserve reserve", "11", result("PENDING", waiting_for="operator", note="Resolve it.")),
        ("reserve", "1", stopped("REJECTED", "No write was made.")),
        ("reserve ship", "11", stopped("PARTLY_APPLIED", "These writes stand: step.reserve (step")),
        ("reserve", "1", None),
    ],
)
def test_a_program_that_goes_wrong_is_caught(steps, marks, told):
    arrivals = [
        Arrival(f"p/{step}", "", "", applied=True, amount=mark)
        for step, mark in zip(steps.split(), marks, strict=True)
    ]
    assert promises.broken_by_programs(arrivals, {"p": told} if told else {})


QUARANTINED = result("FAILED", error=Failure("UNAVAILABLE", f"It has {BAD_FIELD}."))


@pytest.mark.parametrize(
    ("bad", "read_after", "faults"),
    [
        (QUARANTINED, result("OK"), 0),
        (QUARANTINED, QUARANTINED, 1),  # it took another card with it
        (QUARANTINED, None, 1),
        (result("OK"), result("OK"), 3),
        (result("FAILED", error=Failure("NOT_FOUND", "No such card.")), result("OK"), 3),
        (None, result("OK"), 2),
    ],
)
def test_a_bad_card_that_is_served_or_harms_another_is_caught(bad, read_after, faults):
    history = [
        Asked("steady.read", "executor-a", 1, 2, result("OK")),
        Asked(BAD_CARD, "executor-a", 3, 4, bad),
        Asked("steady.read", "executor-a", 5, 6, read_after),
        Asked("steady.write", "executor-a", 5, 6, result("OK")),
    ]
    assert len(promises.broken_by_the_bad_card(history, ["executor-a"])) == faults


def test_each_leak_is_caught():
    sent = [Received("GET", "/", {}, b"")]
    assert len(promises.broken_by_leaks("s3", {"log": b"a s3"}, sent, [["hidden"]])) == 3
