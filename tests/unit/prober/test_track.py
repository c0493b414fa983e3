from hypothesis import given, settings
from hypothesis import strategies as st

from prober_svc.health.track import Track
from reach_core.catalog.health import State
from tests.unit.prober.simulation import MISSED, PASS, REFUSED, SLOW, STALE

FINDINGS = st.lists(st.sampled_from([PASS, SLOW, REFUSED, REFUSED, STALE, STALE]), max_size=30)


def after(findings):
    track = Track(patience=10)
    for second, finding in enumerate(findings):
        track.record(track.begin(), finding, second)
    return track


def test_three_failures_degrade_three_more_condemn_and_one_pass_restores():
    findings = [PASS, *[REFUSED] * 7, PASS]
    assert [after(findings[: count + 1]).state for count in range(9)] == [
        *[State.HEALTHY] * 3,
        *[State.DEGRADED] * 3,
        *[State.UNREACHABLE] * 2,
        State.HEALTHY,
    ]


def test_slowness_degrades_but_never_condemns():
    track = after([SLOW] * 50)
    assert (track.state, track.standing.cause, track.doubt) == (State.DEGRADED, "SLOW", 0)


def test_a_recovery_does_not_wait_for_older_checks_nor_is_it_undone_by_them():
    track = after([REFUSED] * 6)
    *older, newest = [track.begin() for _ in range(7)]
    track.record(newest, PASS, 10)
    assert track.state is State.HEALTHY
    for ticket in older:
        track.record(ticket, REFUSED, 11)
    assert (track.state, track.failures) == (State.HEALTHY, 0)


@settings(derandomize=True, deadline=None)
@given(FINDINGS, st.randoms(use_true_random=False))
def test_the_order_of_arrival_neither_invents_nor_hides_a_condemnation(findings, rng):
    track = Track(patience=10)
    results = [(track.begin(), finding) for finding in findings]
    pattern = "".join("." if each in (PASS, SLOW) else "x" for each in findings)
    rng.shuffle(results)
    for ticket, finding in results:
        track.record(ticket, finding, 0)
        assert track.state is not State.UNREACHABLE or "xxxxxx" in pattern
        assert track.standing is None or 0 <= track.standing.score <= 100
    assert (track.state is State.UNREACHABLE) == pattern.endswith("xxxxxx")
    assert track.pending == 0


@settings(derandomize=True, deadline=None)
@given(FINDINGS, st.integers(0, 20))
def test_missed_checks_change_nothing_until_they_last_and_then_say_unchecked(findings, misses):
    before, track = after(findings), after(findings + [MISSED] * misses)
    assert track.failures == before.failures
    if misses > 10:
        assert track.state is State.UNCHECKED
    else:
        assert track.standing == before.standing
