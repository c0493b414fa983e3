"""Counting calls in the transaction that logs them, so that the counts and the log always agree.

A row counts the calls of one minute, hour or day that ended alike and took about as long. Rows are
only added to, which is why any number of executors can share them.
"""

import re
from collections.abc import Iterable
from typing import Any

from sqlalchemy import Connection

from executor_svc.db.bulk import insert_rows
from executor_svc.db.tables import rollups
from executor_svc.events.event import Event
from reach_core.latency import bucket_of

MINUTE, HOUR, DAY = 60, 3600, 86400
KEPT_FOR = {MINUTE: 6 * HOUR, HOUR: 30 * DAY, DAY: 30 * DAY}
UNTIMED = -1  # the bucket of calls that tried no provider

# `attempts` is the last field of a detail and its only list of objects. Decoding the detail to
# look for it would cost more than all the rest.
_END_OF_ATTEMPTS = "}]}"
# For the same reason, what else is counted comes first in a detail, and only if it happened.
_PLAIN_START = '{"name"'
_counts = re.compile(r'\{(?:"retries":(\d+),)?("used_fallback":true,)?("replayed":true,)?').match
_SUMS = ("calls", "cost", "retries", "fallbacks", "replays")
_COLUMNS = tuple(rollups.c.keys())
_ADDING = (
    f" ON CONFLICT ({','.join(rollups.primary_key.columns.keys())}) DO UPDATE"
    f" SET {','.join(f'{name} = rollups.{name} + excluded.{name}' for name in _SUMS)}"
)


def roll_up(connection: Connection, events: Iterable[Event]) -> None:
    minutes: dict[tuple[Any, ...], list[float]] = {}
    for time, workspace, env, kind, _, _, who, _, name, outcome, reason, ms, cost, detail in events:
        if kind != "call":
            continue
        bucket = bucket_of(ms) if detail.endswith(_END_OF_ATTEMPTS) else UNTIMED
        key = (time // MINUTE, workspace, env, name, who, outcome, reason, bucket)
        if sums := minutes.get(key):
            sums[0] += 1
            sums[1] += cost
        else:
            sums = minutes[key] = [1, cost, 0, 0, 0]
        if not detail.startswith(_PLAIN_START) and (found := _counts(detail)):
            sums[2] += int(found[1] or 0)
            sums[3] += bool(found[2])
            sums[4] += bool(found[3])
    rows: dict[tuple[Any, ...], list[float]] = {}
    for key, added in minutes.items():
        start = int(key[0]) * MINUTE
        for span in KEPT_FOR:
            sums = rows.setdefault((span, start - start % span, *key[1:]), [0, 0.0, 0, 0, 0])
            for position, amount in enumerate(added):
                sums[position] += amount
    # In one order for everyone, or two executors could each hold a row that the other waits for.
    ordered = [(*key, *rows[key]) for key in sorted(rows)]
    insert_rows(connection, rollups.name, _COLUMNS, ordered, _ADDING)
