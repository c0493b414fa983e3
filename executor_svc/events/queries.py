"""Reading the event log."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    Text,
    TextClause,
    and_,
    func,
    literal_column,
    or_,
    select,
    true,
)

from agent_reach.errors import ReachError, Reason, shorten
from agent_reach.results import Outcome
from agent_reach.v1.event_pb2 import EventFilter
from executor_svc.db.environments import within_reach
from executor_svc.db.tables import FOR_A_PERSON, HAS_A_REASON, NOT_A_CALL, NOT_OK, events
from reach_core.catalog.caller import Caller

KINDS = (
    "call",
    "drift",
    "approval",
    "resolution",
    "secret",
    "connection",
    "health",
    "alert",
    "missed",
    "probe",
)
_LONGEST_FILTER = 1000
_is_id = re.compile(r"[0-9a-f]{24}|[0-9a-f]{32}").fullmatch

Conditions = Sequence[ColumnElement[bool]]
c = events.c
_COLUMNS = dict(c.items())
# Appending '' hides a column's index. SQLite cannot know that one capability or principal may have
# millions of rows, and would prefer it to the small index of something rare.
_WITHOUT_COMMON_INDEXES = _COLUMNS | {
    name: literal_column(f"{name} || ''", Text) for name in ("capability", "principal")
}


def conditions_of(caller: Caller, asked: EventFilter) -> list[ColumnElement[bool]]:
    """What was asked, within what the caller may see. Raises `ReachError` for a bad filter."""
    kind = _one_of("A kind", asked.kind.lower(), KINDS)
    outcome = _one_of("An outcome", asked.outcome.upper(), tuple(Outcome))
    rare = _partial_index_condition(asked, kind, outcome)
    found = selected(
        _WITHOUT_COMMON_INDEXES if rare is not None or asked.id else _COLUMNS,
        caller,
        asked.capability,
        env=asked.env,
        kind=kind,
        outcome=outcome,
        reason=asked.reason.upper(),
        principal=asked.principal,
        end_user=asked.end_user,
    )
    if rare is not None:
        found.append(and_(true(), rare))
    if asked.failed:
        found.append(c.outcome.in_([Outcome.FAILED.value, Outcome.UNKNOWN.value]))
    if asked.HasField("since"):
        found.append(c.time >= asked.since.seconds + asked.since.nanos / 1e9)
    if asked.HasField("until"):
        found.append(c.time < asked.until.seconds + asked.until.nanos / 1e9)
    if wanted := asked.id.lower():
        if not _is_id(wanted):
            raise _bad(
                f"{shorten(asked.id, 60)!r} is neither a call id (24 hex digits) "
                "nor a trace id (32)."
            )
        found.append((c.call_id if len(wanted) == 24 else c.trace_id) == wanted)
    return found


def _partial_index_condition(asked: EventFilter, kind: str, outcome: str) -> TextClause | None:
    """The condition of a partial index that holds all the rows asked for."""
    if kind not in ("", "call"):
        return NOT_A_CALL
    if asked.end_user:
        return FOR_A_PERSON
    if asked.failed or outcome not in ("", Outcome.OK):
        return NOT_OK
    return HAS_A_REASON if asked.reason else None


def selected(
    columns: Mapping[str, ColumnElement[Any]], caller: Caller, capability: str, **exact: str
) -> list[ColumnElement[bool]]:
    """The rows with these values, among those that the caller may see."""
    if any("\0" in text or len(text) > _LONGEST_FILTER for text in (capability, *exact.values())):
        raise _bad(f"A filter has at most {_LONGEST_FILTER:,} characters, and no NUL.")
    if (env := exact["env"]) and not caller.reaches(env):
        raise ReachError(
            Reason.PERMISSION_DENIED,
            f"{caller.principal!r} has no access to the environment {shorten(env, 60)!r}.",
        )
    found = [columns["workspace"] == caller.workspace]
    found += [columns[name] == value for name, value in exact.items() if value]
    found += within_reach(columns["env"], caller)
    if capability:
        found.append(_matches(columns["capability"], capability))
    return found


def before(time: float, row_id: int) -> Conditions:
    return [c.time <= time, or_(c.time < time, c.id < row_id)]


def find(conditions: Conditions, limit: int, connection: Connection) -> Sequence[Any]:
    """Newest first."""
    query = select(events).where(*conditions).order_by(c.time.desc(), c.id.desc()).limit(limit)
    return connection.execute(query).all()


def groups(conditions: Conditions, limit: int, connection: Connection) -> Sequence[Any]:
    """Largest first. Each also has the totals of all groups."""
    size, cost = func.count(), func.sum(c.cost)
    capability = _WITHOUT_COMMON_INDEXES["capability"]
    query = select(
        capability.label("capability"),
        c.reason,
        size.label("size"),
        cost.label("cost"),
        func.avg(c.duration_ms).label("mean_ms"),
        func.max(c.time).label("last_time"),
        func.max(c.call_id).label("last_call_id"),
        func.sum(size).over().label("total_size"),
        func.sum(cost).over().label("total_cost"),
    )
    query = query.where(*conditions).group_by(capability, c.reason)
    return connection.execute(query.order_by(size.desc(), capability, c.reason).limit(limit)).all()


def _matches(column: ColumnElement[str], pattern: str) -> ColumnElement[bool]:
    if "*" not in pattern:
        return column == pattern
    return column.like(re.sub(r"([%_/])", r"/\1", pattern).replace("*", "%"), escape="/")


def _one_of(what: str, value: str, known: Sequence[str]) -> str:
    if value and value not in known:
        raise _bad(f"{what} is one of {', '.join(known)}.")
    return value


def _bad(message: str) -> ReachError:
    return ReachError(Reason.INVALID_REQUEST, message)
