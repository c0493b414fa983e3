"""One entrypoint's verdict, from its ping and its business probe."""

from prober_svc.health.track import Track
from reach_core.catalog.health import State, Verdict

DEGRADED_CAP = 60
CONDEMNED_CAP = 30


def judge(ping: Track, business: Track | None, inherited: Verdict | None = None) -> Verdict | None:
    """None while too little is known. `inherited` is what an earlier leader last said."""
    layers = [("ping", ping)]
    if business:
        layers.append(("business probe", business))
    score = min((track.standing.score for _, track in layers if track.standing), default=0)

    def first_in(state: State, score: int, wording: str) -> Verdict | None:
        for name, track in layers:
            if track.standing and track.standing.state is state:
                reason = f"{wording.format(name)} {track.message}".strip()
                return Verdict(state, score, reason, track.standing.cause)
        return None

    cap = 0 if ping.state is State.UNREACHABLE else CONDEMNED_CAP
    if condemned := first_in(State.UNREACHABLE, min(score, cap), "Its {} keeps failing."):
        return condemned
    if unchecked := first_in(State.UNCHECKED, 0, "Its {} cannot be run."):
        return unchecked
    # Nothing says which layer condemned it, so each must pass before it returns.
    unproven = not all(track.has_passed for _, track in layers)
    if inherited and inherited.state is State.UNREACHABLE and unproven:
        return inherited
    if degraded := first_in(State.DEGRADED, min(score, DEGRADED_CAP), "Its {} is doing badly."):
        return degraded
    if unproven:
        return inherited
    passing = "Its ping and its business probe pass." if business else "Its ping is answered."
    return Verdict(State.HEALTHY, score, passing)


def alike(one: Verdict | None, other: Verdict | None) -> bool:
    """Whether they differ in nothing that is worth a write. The words alone are not."""
    if one is None or other is None:
        return one is other
    return (
        one.state is other.state
        and one.cause == other.cause
        and one.score == other.score
        and one.fingerprint == other.fingerprint
    )
