"""The checks that a catalog calls for, and the verdicts that they lead to. Free of I/O."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from prober_svc.changes import Place
from prober_svc.health.experience import NO_TRAFFIC, Experience, Sample
from prober_svc.health.judgement import alike, judge
from prober_svc.health.track import Finding, Outcome, Track
from prober_svc.probing.schedule import Attempt, Check, Schedule
from prober_svc.settings import ProberSettings
from reach_core.catalog.health import State, Verdict
from reach_core.catalog.model import Catalog, Scope, Target, credential_fault

# In ping intervals: how long the executor may be away before health is UNCHECKED.
_PATIENCE = 2
# In recheck intervals: how often what is condemned is tried again.
_PING_RETRY, _PROBE_RETRY = 4, 10

PingKey = tuple[object, ...]
# Told of each change of state: the target, the state before and the verdict now.
Historian = Callable[[Target, State, Verdict], None]


@dataclass(slots=True)
class _Subject:
    """A target, with the checks that judge it."""

    target: Target
    ping_key: PingKey
    ping: Check
    probe: Check | None
    inherited: Verdict | None
    # The first ping that counts for it.
    first_ticket: int = 0


class Roster:
    """`update`, `finish` and `observe` return the keys of the verdicts that they changed."""

    def __init__(
        self,
        settings: ProberSettings,
        schedule: Schedule,
        wall_clock: Callable[[], float],
        inherited: Mapping[str, Verdict],
        historian: Historian,
    ) -> None:
        self.verdicts: dict[str, Verdict] = {}
        self._settings = settings
        self._schedule = schedule
        self._wall_clock = wall_clock
        self._inherited = dict(inherited)
        self._historian = historian
        # Only for the targets that were called lately.
        self._traffic: dict[str, Experience] = {}
        self._subjects: dict[str, _Subject] = {}
        self._keys: dict[Place, set[str]] = {}
        self._pings: dict[PingKey, Check] = {}

    def update(self, catalog: Catalog, places: Iterable[Place]) -> set[str]:
        """Follow the listings that changed. Every other check keeps its record and its turn."""
        touched: set[str] = set()
        for place in places:
            scope, listing = catalog.scope(place.workspace, place.env), place.listing(catalog)
            entries = listing.majors.values() if listing else ()
            targets = {target.key: target for entry in entries for target in entry.targets}
            for target in targets.values():
                self._enrol(target, _ping_key(scope, target))
            for key in self._keys.pop(place, set()) - targets.keys():
                self._dismiss(key)
                touched.add(key)
            if targets:
                self._keys[place] = set(targets)
            touched.update(targets)
        self._inherited.clear()
        self._schedule.forget_past_turns()
        return self._rejudge(touched)

    def finish(self, attempt: Attempt, finding: Finding) -> set[str]:
        check, key = attempt.check, attempt.target.key
        standing, was_failing = check.track.standing, check.track.failures
        was_troubled = check.track.state not in (None, State.HEALTHY)
        was_skipped = check.track.last is Outcome.SKIPPED
        skipped = finding.outcome is Outcome.SKIPPED
        spec = attempt.target.card.spec.probe if check.business and not skipped else None
        left = spec.window.seconds_left(self._wall_clock()) if spec and spec.window else None
        self._schedule.finish(attempt, finding, left)
        if finding.outcome is Outcome.MISSED and key in check.targets:
            # The executor may not know this one card, so the next attempt names another.
            check.targets[key] = check.targets.pop(key)
        changed: set[str] = set()
        if check.track.standing != standing or was_failing or skipped != was_skipped:
            if not check.business and check.track.state != (standing and standing.state):
                self._follow_ping(check, was_troubled)
            changed = self._rejudge(check.targets)
        if not check.business:
            self._call_witness(check)
        elif key in check.targets and not check.track.sparing:
            changed |= self._hear_witness(self._subjects[key].ping, check, finding)
        return changed

    def observe(self, samples: Iterable[tuple[str, str, Sample]], now: float) -> set[str]:
        """Take in real calls, each sample with its target's key and fingerprint."""
        before = {key: each.bands for key, each in self._traffic.items()}
        for key, fingerprint, sample in samples:
            subject, verdict = self._subjects.get(key), self.verdicts.get(key)
            condemned = verdict and verdict.state is State.UNREACHABLE
            if subject and subject.target.endpoint.fingerprint == fingerprint and not condemned:
                self._traffic.setdefault(key, Experience()).add(sample)
        moved = []
        for key, experience in list(self._traffic.items()):
            experience.age(now)
            earlier = before.get(key, NO_TRAFFIC)
            if experience.bands != earlier:
                moved.append(key)
            if experience.bands.cause and not earlier.cause:
                self.hurry(key)
            if not experience:
                del self._traffic[key]
        return self._rejudge(moved)

    def hurry(self, key: str) -> None:
        """Check a target now. A probe that writes keeps its turn."""
        if subject := self._subjects.get(key):
            self._schedule.hurry(subject.ping)
            if subject.probe and subject.ping.track.state is not State.UNREACHABLE:
                self._schedule.hurry(subject.probe)

    def _call_witness(self, ping: Check) -> None:
        """After a failed ping, run one read probe: a working one, or else each in turn."""
        if ping.track.excusable:
            probes = filter(None, (self._subjects[key].probe for key in ping.targets))
            idle = [each for each in probes if not (each.track.sparing or each.track.pending)]
            if idle:
                self._schedule.hurry(min(idle, key=lambda p: (p.track.failures > 0, p.began)))

    def _hear_witness(self, ping: Check, probe: Check, finding: Finding) -> set[str]:
        """A pass excuses only the pings before it, so it never delays finding an outage."""
        if ping.track.excusable and finding.outcome in (Outcome.PASSED, Outcome.SLOW):
            was_troubled = ping.track.state not in (None, State.HEALTHY)
            self._schedule.vouch(ping)
            self._follow_ping(ping, was_troubled)
            return self._rejudge(ping.targets)
        if ping.track.state is State.UNREACHABLE:
            self._schedule.stop(probe)  # until a failed ping calls it again
        return set()

    def _follow_ping(self, ping: Check, was_troubled: bool) -> None:
        """Business probes rest while nothing answers, and run at once when something does."""
        for key in ping.targets:
            if probe := self._subjects[key].probe:
                if ping.track.state is State.UNREACHABLE:
                    self._schedule.stop(probe)
                elif was_troubled:
                    self._schedule.hurry(probe)

    def _enrol(self, target: Target, ping_key: PingKey) -> None:
        key, fingerprint = target.key, target.endpoint.fingerprint
        inherited = self._inherited.get(key)
        subject = self._subjects.get(key)
        if subject and (subject.target.endpoint.fingerprint, subject.ping_key) != (
            fingerprint,
            ping_key,
        ):
            self._dismiss(key)
            subject, inherited = None, self.verdicts.get(key)
        if subject is None:
            if inherited and inherited.fingerprint != fingerprint:
                inherited = None
            subject = self._subjects[key] = self._admit(target, ping_key, inherited)
        subject.target = subject.ping.targets[key] = target
        if subject.probe:
            subject.probe.targets[key] = target

    def _admit(self, target: Target, ping_key: PingKey, inherited: Verdict | None) -> _Subject:
        if (ping := self._pings.get(ping_key)) is None:
            ping = self._pings[ping_key] = self._start(target, False, self._settings.ping_interval)
        spec = target.card.spec.probe
        probe = self._start(target, True, spec.every) if spec else None
        subject = _Subject(target, ping_key, ping, probe, inherited)
        if ping.track.failures:
            # A provider that registers at an address that was dead has most likely come back.
            subject.first_ticket = ping.track.begun + 1
            self._schedule.hurry(ping)
        return subject

    def _start(self, target: Target, business: bool, interval: float) -> Check:
        retry = self._settings.recheck_interval * (_PROBE_RETRY if business else _PING_RETRY)
        track = Track(
            _PATIENCE * self._settings.ping_interval, sparing=business and not target.card.is_read
        )
        check = Check(business, target.endpoint.origins[0], interval, min(interval, retry), track)
        self._schedule.resume_turn(target.key, check)
        self._schedule.hurry(check)
        return check

    def _dismiss(self, key: str) -> None:
        subject = self._subjects.pop(key)
        self._traffic.pop(key, None)
        if subject.probe:
            self._schedule.keep_turn(key, subject.probe)
        for check in filter(None, (subject.ping, subject.probe)):
            del check.targets[key]
            if not check.targets:
                self._schedule.stop(check)
        if not subject.ping.targets:
            del self._pings[subject.ping_key]

    def _rejudge(self, keys: Iterable[str]) -> set[str]:
        changed = set()
        for key in keys:
            old, new = self.verdicts.get(key), self._judge(key)
            if alike(old, new):
                continue
            changed.add(key)
            if new is None:
                del self.verdicts[key]
                continue
            earlier = old or self._subjects[key].inherited
            since = earlier.since if earlier and earlier.state is new.state else self._wall_clock()
            self.verdicts[key] = replace(new, since=since)
            if (before := earlier.state if earlier else State.UNCHECKED) is not new.state:
                self._historian(self._subjects[key].target, before, new)
        return changed

    def _judge(self, key: str) -> Verdict | None:
        if (subject := self._subjects.get(key)) is None:
            return None
        if subject.ping.track.heard < subject.first_ticket:
            return subject.inherited
        probe = subject.probe.track if subject.probe else None
        verdict = judge(subject.ping.track, probe, subject.inherited)
        if verdict and verdict.state is State.UNREACHABLE:
            self._traffic.pop(key, None)  # the calls that met an outage must not outlast it
        elif experience := self._traffic.get(key):
            verdict = judge(subject.ping.track, probe, subject.inherited, experience.bands)
        return verdict and replace(verdict, fingerprint=subject.target.endpoint.fingerprint)


def _ping_key(scope: Scope, target: Target) -> PingKey:
    """Targets share a ping when it would be the same request."""
    endpoint = target.endpoint
    path = endpoint.spec.http.health_path if endpoint.spec.http else ""
    key: PingKey = (scope.workspace, endpoint.origins, path, target.card.spec.require_end_user)
    if name := endpoint.spec.credential:
        # A ping fails if its card's credential is unusable, and that must harm no other card.
        binding = scope.credentials.get(name)
        key += (scope.env, name, credential_fault(binding, target.card, endpoint))
    return key
