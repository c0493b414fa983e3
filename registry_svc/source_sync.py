"""What a reading of a Source's description changes, and what waits for review. Free of I/O.

Each described card is compared with the one that was adopted. A difference is taken at once if this
is the first reading, if it comes from the operator's own edit of the Source, or if `changes: adopt`
allows it. Any other is pending: only its digest is kept, and `--adopt` takes it from a later
reading that has the same digest. So nothing is adopted that differs from what was shown.
`changes: adopt` never takes a change that brings a flag.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from agent_reach import jsontext
from agent_reach.errors import ReachError, Reason, shorten
from agent_reach.resources import Effect, Source, parse_resource
from agent_reach.resources.source import ChangeRule
from agent_reach.resources.transports.mcp import McpServer
from agent_reach.v1 import registry_pb2 as pb
from reach_core.catalog.card import digest
from reach_core.catalog.records import Key, Kind, Stored, decode_stored, spec_of
from reach_core.catalog.sources import (
    DescribedCard,
    SourceState,
    digest_of_settings,
    is_wanted,
    matches,
    settings_of,
)
from reach_core.review.flags import Flag, flag_lines, flags_of, own_tools
from reach_core.review.suggestions import suggestion_notes
from registry_svc.apply import ChangePlan
from registry_svc.differences import differences
from registry_svc.source_cards import CardWrites, OwnedCards, described, state_key
from registry_svc.source_overrides import Document, Overrides, unused_overrides

_KEPT_LINES = 20
_FLAGGED = "Flagged: "
# A reviewer is shown whole descriptions, since a harmful sentence can be anywhere in one.
_SHOWN_LINES, _SHOWN_TEXT = 200, 16_000
_EFFECTS = [each.value for each in Effect]
_DESCRIPTIONS = ("openapi", "mcp", "grpc", "a2a", "plugin")
_CHOICES = ("tags", "paths", "methods", "write")
# The parts of an entrypoint that a Source's own fields decide.
_ADDRESS = (*McpServer.model_fields, "principal", "descriptor_set", "config")


def read_state(records: Mapping[str, str], source: Key) -> SourceState:
    text = records.get(str(state_key(source)))
    return (
        msgspec.json.decode(decode_stored(text).spec, type=SourceState) if text else SourceState()
    )


def status_of(state: SourceState) -> pb.SourceStatus:
    word = "pending" if state.pending else "synced" if state.settings else "starting"
    status = pb.SourceStatus(
        state="failing" if state.fault else word,
        cards=state.cards,
        pending=len(state.pending),
        differences=state.differences,
        skipped=state.skipped,
        fault=state.fault,
        enrich_fault=state.enrich_fault,
    )
    if state.fault:
        status.failing_since.FromSeconds(int(state.failing_since))
    return status


def plan_enrich_fault(records: Mapping[str, str], key: Key, fault: str) -> dict[Key, Stored]:
    """The serial stays, so that a reading under way is still taken."""
    text, state = records.get(str(key)), read_state(records, key)
    if not (text and decode_stored(text).fields().get("enrich")) or state.enrich_fault == fault:
        return {}
    return {state_key(key): Stored(spec_of(replace(state, enrich_fault=fault)))}


def plan_sync(
    records: Mapping[str, str], key: Key, report: pb.ReportSourceRequest, now: float
) -> tuple[ChangePlan, pb.SourceSync]:
    """Raises CONFLICT if the Source or its state changed while the description was being read."""
    text, state = records.get(str(key)), read_state(records, key)
    source = parse_resource(decode_stored(text).fields()) if text else None
    is_current = isinstance(source, Source) and digest_of_settings(source) == report.settings
    if not is_current or state.serial != report.serial:
        raise ReachError(Reason.CONFLICT, f"Source {key.name} changed while it was read.")
    assert isinstance(source, Source)
    sync = _Sync(records, key, source, state, report)
    after = replace(state, fault=report.fault) if report.fault else sync.run()
    after = replace(after, enrich_fault=state.enrich_fault if source.enrich else "")
    if after.fault:
        after = replace(after, failing_since=state.failing_since or now)
    if after != state or sync.plan.writes:
        sync.plan.writes[state_key(key)] = Stored(spec_of(replace(after, serial=state.serial + 1)))
    return sync.plan, pb.SourceSync(
        changes=sync.plan.changes,
        pending=sync.pending.values(),
        notes=sync.notes,
        flags=sync.flags,
        status=status_of(after),
    )


class _Sync:
    def __init__(
        self,
        records: Mapping[str, str],
        key: Key,
        source: Source,
        state: SourceState,
        report: pb.ReportSourceRequest,
    ) -> None:
        self._records, self._source, self._state, self._report = records, source, state, report
        self._cards = OwnedCards(records, key, source)
        self._earlier = jsontext.read_own(state.settings or "{}")
        self._settings = jsontext.read_own(settings_of(source))
        self._is_edited = bool(self._earlier) and self._earlier != self._settings
        self._left_out = set(state.left_out)
        self._seen = set(state.shown or state.pending)
        self._skipped = list(report.skipped)
        # Each card that agents get after this reading, as it was described.
        self._served: dict[str, Document] = {}
        self._described = [DescribedCard(**jsontext.read_own(text)) for text in report.cards]
        names = [each.document["name"] for each in self._described]
        self._own_tools = own_tools([*names, *report.left_out])
        self.plan = ChangePlan()
        self.pending: dict[str, pb.Change] = {}
        self.notes = list(report.notes)
        self.flags: list[str] = []

    def run(self) -> SourceState:
        report, left_out, found = self._report, set(self._report.left_out), set()
        for card in self._described:
            name = card.document["name"]
            if not is_wanted(self._source, name, *card.operation):
                left_out.add(name)
                continue
            found.add(name)
            try:
                self._compare(card.document, tuple(card.operation))
            except ReachError as error:
                self._skipped.append(f"{name}: {error.message}")
        for name, stored in self._cards.owned().items():
            if name in found or (stored.source and stored.source.retired):
                continue
            if name in left_out and self._is_edited:
                self._write(self._cards.remove(name))
            elif report.is_partial or not self._retire(name):
                self._served[name] = described(stored)
        self.notes += unused_overrides(self._source, found)
        self._review_served()
        if not (self._served or self.pending or self._state.settings):
            cause = self._skipped[0] if self._skipped else "the filters leave none"
            fault = shorten(f"No operation gets a card: {cause}", 600)
            return replace(self._state, fault=fault)
        flagged_first = sorted(self.pending.values(), key=lambda change: not _flag_in(change))
        lines = [_in_a_line(each) for each in flagged_first[:_KEPT_LINES]]
        shown = self.pending if report.is_shown else self._state.shown
        return SourceState(
            serial=self._state.serial,
            settings=settings_of(self._source),
            reading=report.reading,
            cards=len(self._served),
            skipped=_first([shorten(each, 400) for each in self._skipped]),
            left_out=tuple(sorted(digest(name.encode()) for name in left_out)),
            pending=tuple(self.pending),
            shown=tuple(shown) if self.pending else (),
            differences=_first(lines, len(self.pending)),
        )

    def _review_served(self) -> None:
        """At every reading, since nobody may have watched the first."""
        cards = list(map(Overrides(self._source).applied, self._served.values()))
        self.notes += suggestion_notes(cards, self._source.name)
        self.flags = flag_lines(cards, self._own_tools)

    def _new_flags(self, old: Document | None, card: Document) -> list[Flag]:
        flags = flags_of(card, self._own_tools)
        reviewed = set(flags_of(old, self._own_tools) if old and flags else ())
        return [each for each in flags if each not in reviewed]

    def _compare(self, card: Document, operation: tuple[str, ...]) -> None:
        name, stored = card["name"], self._cards.newest(card["name"])
        if stored and stored.dynamic:
            raise ReachError(Reason.CONFLICT, "a running provider registers a card of this name")
        old = described(stored) if stored else None
        is_served = bool(stored and stored.source and not stored.source.retired)
        edited = self._with_edits(old, card, (name, *operation)) if old and is_served else old
        if old and is_served:
            self._served[name] = old
            if card == old:
                return
        # Made before it is proposed, so that what waits for review is sure to be valid.
        writes = self._cards.put(card, operation)
        change_id = digest(jsontext.canonical(card))
        is_own_edit = edited == card if is_served else self._is_asked_for(name, stored)
        is_taken = is_own_edit or self._is_adopted(change_id)
        flags = [] if is_taken else self._new_flags(old, card)
        if is_taken or (not flags and self._is_safe(stored, card, operation)):
            self._write(writes)
            self._served[name] = card
            return
        if edited and edited != old:
            with suppress(ReachError):  # the new address may need the new arguments
                self._write(self._cards.put(edited, operation))
                old = edited
        change = self._propose(change_id, name, "updated" if old else "created")
        change.warnings.extend(_first([f"{_FLAGGED}{each}" for each in flags]))
        if stored and not is_served:
            change.warnings.append(
                "It was retired, and is back."
                if stored.source
                else "It replaces a card that was applied by hand. Put its edits in `overrides`."
            )
        shown = {k: v for k, v in card.items() if old or k not in ("name", "env")}
        change.differences.extend(differences(old or {}, shown, _SHOWN_LINES, _SHOWN_TEXT))
        if stored and (breaks := self._cards.breaks(stored, card)):
            cause = f"{breaks[0].path}: {breaks[0].message}"
            change.warnings.append(f"It breaks callers, so it gets a new major version ({cause}).")

    def _retire(self, name: str) -> bool:
        change_id = digest(name.encode())
        if is_adopted := self._is_adopted(change_id):
            self._write(self._cards.retire(name))
        else:
            self._propose(change_id, name, "retired")
        return is_adopted

    def _propose(self, change_id: str, name: str, action: str) -> pb.Change:
        change = pb.Change(kind=Kind.CAPABILITY, env=self._source.env, name=name, action=action)
        return self.pending.setdefault(change_id, change)

    def _is_adopted(self, change_id: str) -> bool:
        return self._report.adopt and (not self._seen or change_id in self._seen)

    def _is_asked_for(self, name: str, stored: Stored | None) -> bool:
        """A card of the first reading, or one that the operator's filters now let through."""
        is_let_in = self._is_edited and digest(name.encode()) in self._left_out
        return stored is None and (not self._earlier or is_let_in)

    def _is_safe(self, stored: Stored | None, card: Document, operation: tuple[str, ...]) -> bool:
        """What `changes: adopt` takes by itself."""
        if self._source.changes is not ChangeRule.ADOPT:
            return False
        if stored is None:
            return True
        # Two operations may have names that give one card's name, and change places.
        if not stored.source or set(stored.source.operation).isdisjoint(operation):
            return False
        old = described(stored)
        is_weaker = _EFFECTS.index(card["effect"]) < _EFFECTS.index(old["effect"])
        becomes_repeatable = card["effect"] != Effect.READ and _repeatable(card) > _repeatable(old)
        if is_weaker or becomes_repeatable or _hosts(card) != _hosts(old):
            return False
        # A stronger effect needs a new major too, but waiting would leave a write unguarded.
        return all(each.path == "/effect" for each in self._cards.breaks(stored, card))

    def _with_edits(self, old: Document, new: Document, names: Sequence[str]) -> Document:
        """`old`, with those parts of `new` that come from the operator's edit of the Source."""
        if not self._is_edited:
            return old
        earlier, now = self._earlier, self._settings
        card, entrypoints = dict(old), []
        is_moved = _place(earlier) != _place(now)
        is_restated = _stated_effects(earlier, names) != _stated_effects(now, names)
        for was, is_now in zip(old["entrypoints"], new["entrypoints"], strict=False):
            entrypoint = dict(was)
            for transport in was.keys() & is_now.keys() if is_moved else ():
                if isinstance(was[transport], dict):
                    entrypoint[transport] = _taking(was[transport], is_now[transport], _ADDRESS)
            if earlier.get("credential") != now.get("credential"):
                entrypoint = _taking(entrypoint, is_now, ["credential"])
            if is_restated and old["effect"] != new["effect"]:
                entrypoint = _taking(entrypoint, is_now, ["idempotency"])
                card = _taking(card, new, ["effect", "repeats"])
            entrypoints.append(entrypoint)
        return card | {"entrypoints": entrypoints}

    def _write(self, writes: CardWrites) -> None:
        self.plan.write_cards(self._records, writes)


def _taking(old: Document, new: Document, names: Sequence[str]) -> Document:
    kept = {name: value for name, value in old.items() if name not in names}
    return kept | {name: new[name] for name in names if name in new}


def _place(settings: Document) -> list[Document]:
    """Where the provider is. Choosing other operations moves nothing."""
    parts = (settings.get(each, {}) for each in _DESCRIPTIONS)
    return [{k: v for k, v in part.items() if k not in _CHOICES} for part in parts]


def _stated_effects(settings: Document, names: Sequence[str]) -> tuple[bool, bool]:
    """Whether the operator calls this operation a read, and whether a write."""
    reads, writes = settings.get("read", []), settings.get("openapi", {}).get("write", [])
    if "openapi" in settings:  # whose importer ignores case
        reads, writes, names = ([e.lower() for e in each] for each in (reads, writes, names))
    return matches(reads, names), matches(writes, names)


def _repeatable(card: Document) -> bool:
    """Whether Reach would send it again after a doubtful attempt."""
    return any("idempotency" in each for each in card["entrypoints"])


def _hosts(card: Document) -> list[list[str]]:
    return [
        str(part.get("url")).split("/")[:3]
        for entrypoint in card["entrypoints"]
        for part in entrypoint.values()
        if isinstance(part, dict)
    ]


def _in_a_line(change: pb.Change) -> str:
    word = {"created": "is new", "retired": "is gone"}.get(change.action, "changed")
    lines = change.differences if change.action == "updated" else []
    listed = sorted(lines, key=lambda line: (not line.startswith("effect:"), ".digest:" in line))
    details = "; ".join(map(_both_ends, listed[:3])) + ("; and more" if listed[3:] else "")
    flag = _flag_in(change)
    return f"{change.name} {word}" + (flag and f" ({flag})") + (details and f": {details}")


def _flag_in(change: pb.Change) -> str:
    return next((each for each in change.warnings if each.startswith(_FLAGGED)), "")


def _both_ends(line: str) -> str:
    was, arrow, now = line.partition(" -> ")
    return shorten(was, 120) + arrow + shorten(now, 300)


def _first(lines: Sequence[str], total: int = 0) -> tuple[str, ...]:
    more = max(total, len(lines)) - _KEPT_LINES
    return (*lines[:_KEPT_LINES], *[f"and {more} more"] * (more > 0))
