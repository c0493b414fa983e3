"""Today's tables. `migrations/` brings every earlier database to them, and a test compares the two.

Times are Unix seconds.
"""

from sqlalchemy import (
    BigInteger,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    text,
)

REVISION = "12"

metadata = MetaData()

# One row. Updating it is the lock that puts the ledger transactions of all executors in one order.
store = Table(
    "store",
    metadata,
    Column("id", Text, primary_key=True),
    Column("turn", BigInteger, nullable=False),
    # The ledger's time at the last transaction, and how far that is ahead of the wall clock.
    Column("clock", Double, nullable=False, server_default="0"),
    Column("ahead", Double, nullable=False, server_default="0"),
)

_OPEN, _SETTLED = text("settled IS NULL"), text("settled IS NOT NULL")
_A_STEP = text("parent IS NOT NULL")
_ENDED = text("parked_end IS NOT NULL")
UNANSWERED = text("unanswered = 1")
_LOCKING = text("settled IS NULL AND lock IS NOT NULL")
PARKED = text("waiting_for <> ''")
# Leaves out the rows that sleep until they expire, unless an approver, a lock or a step wakes them.
QUEUED = text("state <> 'CLAIMED' AND wake_at <> until")
QUEUE = ("workspace", "principal", "env", "capability", "state")

# `ledger/row.py` says what each column means.
calls = Table(
    "calls",
    metadata,
    Column("id", Text, primary_key=True),
    Column("workspace", Text, nullable=False),
    Column("env", Text, nullable=False),
    Column("principal", Text, nullable=False),
    Column("end_user", Text, nullable=False),
    Column("capability", Text, nullable=False),
    Column("is_write", Integer, nullable=False),
    Column("key", Text),
    Column("request_hash", Text, nullable=False),
    Column("fingerprint", Text, nullable=False),
    Column("lock", Text),
    Column("state", Text, nullable=False),
    Column("waiting_for", Text, nullable=False),
    Column("owner", Text, nullable=False),
    Column("revision", Text, nullable=False),
    Column("decided_by", Text, nullable=False),
    Column("created", Double, nullable=False),
    Column("claimed", Double),
    Column("deadline", Double, nullable=False),
    Column("until", Double, nullable=False),
    Column("wake_at", Double),
    Column("settled", Double),
    Column("request", Text, nullable=False),
    Column("result", Text, nullable=False),
    Column("parent", Text),
    Column("step", Text, nullable=False),
    Column("unanswered", Integer, nullable=False, server_default="0"),
    Column("replays", Integer, nullable=False, server_default="0"),
    Column("was_parked", Integer, nullable=False, server_default="0"),
    Column("parked_end", Double),
    Index("calls_ended", "workspace", "parked_end", sqlite_where=_ENDED, postgresql_where=_ENDED),
    Index("calls_unanswered", "fingerprint", sqlite_where=UNANSWERED, postgresql_where=UNANSWERED),
    Index("calls_by_parent", "parent", sqlite_where=_A_STEP, postgresql_where=_A_STEP),
    Index("calls_by_key", "key", unique=True),
    Index("calls_by_fingerprint", "fingerprint", "settled"),
    Index("calls_by_caller", "principal", "claimed"),
    Index("calls_by_capability", "capability", "claimed"),
    Index("calls_by_claimed", "claimed"),
    Index("calls_by_lock", "lock", "state", sqlite_where=_LOCKING, postgresql_where=_LOCKING),
    Index("calls_by_wake", "state", "wake_at", sqlite_where=_OPEN, postgresql_where=_OPEN),
    Index("calls_by_queue", *QUEUE, "wake_at", sqlite_where=QUEUED, postgresql_where=QUEUED),
    Index("calls_by_until", "until", sqlite_where=PARKED, postgresql_where=PARKED),
    Index("calls_waiting", "workspace", "principal", sqlite_where=PARKED, postgresql_where=PARKED),
    Index("calls_by_settled", "settled", sqlite_where=_SETTLED, postgresql_where=_SETTLED),
)

# The `parked_end` of the last call that each webhook was told of; see `notices/ended_calls.py`.
result_cursors = Table(
    "result_cursors",
    metadata,
    Column("workspace", Text, primary_key=True),
    Column("webhook", Text, primary_key=True),
    Column("position", Double, nullable=False),
)

# `ledger/lock_queues.py` says how they are served.
lock_waiters = Table(
    "lock_waiters",
    metadata,
    Column("id", Text, primary_key=True),
    Column("lock", Text, nullable=False),
    Column("since", Double, nullable=False),
    Column("until", Double, nullable=False),
    Column("is_parked", Integer, nullable=False),
    Column("turn_at", Double),
    Index("lock_waiters_in_order", "lock", "since"),
    Index("lock_waiters_first", "lock", "turn_at"),
    Index("lock_waiters_by_turn", "turn_at"),
)

# `ledger/large_arguments.py` says when they are kept.
large_arguments = Table(
    "large_arguments",
    metadata,
    Column("call_id", Text, primary_key=True),
    Column("form", Text, primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("workspace", Text, nullable=False),
    Column("principal", Text, nullable=False),
    Column("created", Double, nullable=False),
    Column("size", Integer, nullable=False),
    Column("data", LargeBinary, nullable=False),
)

# The results behind handles; see `results/store.py`.
results = Table(
    "results",
    metadata,
    Column("id", Text, primary_key=True),
    Column("workspace", Text, nullable=False),
    Column("owner", Text, nullable=False),
    Column("env", Text, nullable=False),
    Column("capability", Text, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("until", Double, nullable=False, index=True),
    Column("labels", Text, nullable=False, server_default=""),
    Index("results_by_owner", "workspace", "owner", "until"),
)

result_parts = Table(
    "result_parts",
    metadata,
    Column("result_id", Text, primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("until", Double, nullable=False, index=True),
    Column("data", LargeBinary, nullable=False),
)

# Spelled out, because a database uses a partial index only for a query that repeats its condition.
NOT_A_CALL = text("kind <> 'call'")
FOR_A_PERSON = text("end_user <> ''")
NOT_OK, HAS_A_REASON = text("outcome <> 'OK'"), text("reason <> ''")
_NOT_OK_OR_HAS_REASON = text(f"{NOT_OK} OR {HAS_A_REASON}")

events = Table(
    "events",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("time", Double, nullable=False),
    Column("workspace", Text, nullable=False),
    Column("env", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("call_id", Text, nullable=False),
    Column("trace_id", Text, nullable=False),
    Column("principal", Text, nullable=False),
    Column("end_user", Text, nullable=False),
    Column("capability", Text, nullable=False),
    Column("outcome", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Column("duration_ms", Double, nullable=False),
    Column("cost", Double, nullable=False),
    Column("detail", Text, nullable=False),
    Index("events_by_time", "time"),
    Index("events_by_call", "call_id"),
    Index("events_by_trace", "trace_id"),
    Index("events_by_capability", "capability", "time"),
    Index("events_by_principal", "principal", "time"),
    Index(
        "events_by_end_user",
        "end_user",
        "time",
        sqlite_where=FOR_A_PERSON,
        postgresql_where=FOR_A_PERSON,
    ),
    Index(
        "events_amiss",
        "time",
        sqlite_where=_NOT_OK_OR_HAS_REASON,
        postgresql_where=_NOT_OK_OR_HAS_REASON,
    ),
    Index("events_by_kind", "kind", "time", sqlite_where=NOT_A_CALL, postgresql_where=NOT_A_CALL),
)

# The `call` events, counted. `events/rollup.py` says how.
rollups = Table(
    "rollups",
    metadata,
    Column("span", Integer, primary_key=True),
    Column("start", BigInteger, primary_key=True),
    Column("workspace", Text, primary_key=True),
    Column("env", Text, primary_key=True),
    Column("capability", Text, primary_key=True),
    Column("principal", Text, primary_key=True),
    Column("outcome", Text, primary_key=True),
    Column("reason", Text, primary_key=True),
    Column("bucket", Integer, primary_key=True),
    Column("calls", BigInteger, nullable=False),
    Column("cost", Double, nullable=False),
    Column("retries", BigInteger, nullable=False, server_default="0"),
    Column("fallbacks", BigInteger, nullable=False, server_default="0"),
    Column("replays", BigInteger, nullable=False, server_default="0"),
    sqlite_with_rowid=False,
)

OPEN_FIND = text("due IS NOT NULL")

# The router's searches. `learning/store.py` says what the columns of these three tables mean.
finds = Table(
    "finds",
    metadata,
    Column("id", Text, primary_key=True),
    Column("time", Double, nullable=False, index=True),
    Column("workspace", Text, nullable=False),
    Column("env", Text, nullable=False),
    Column("principal", Text, nullable=False),
    Column("born", BigInteger, nullable=False),
    Column("end_user", Text, nullable=False),
    Column("session", Text, nullable=False),
    Column("intent", Text, nullable=False),
    Column("answer", Text, nullable=False),
    Column("capability", Text, nullable=False),
    Column("was_first", Integer, nullable=False),
    Column("lesson", Text, nullable=False),
    Column("due", Double),
    Index("finds_by_caller", "principal", "end_user", "session", "time"),
    Index("finds_by_due", "due", sqlite_where=OPEN_FIND, postgresql_where=OPEN_FIND),
)

lessons = Table(
    "lessons",
    metadata,
    Column("id", Text, primary_key=True),
    Column("workspace", Text, nullable=False),
    Column("env", Text, nullable=False),
    Column("principal", Text, nullable=False),
    Column("end_user", Text, nullable=False),
    Column("capability", Text, nullable=False),
    Column("intent", Text, nullable=False),
    Column("times", Integer, nullable=False),
    Column("last_time", Double, nullable=False, index=True),
    Column("support", Integer, nullable=False),
    Column("card_born", BigInteger, nullable=False),
    Index("lessons_by_set", "workspace", "env", "principal"),
)

lesson_sets = Table(
    "lesson_sets",
    metadata,
    Column("workspace", Text, primary_key=True),
    Column("env", Text, primary_key=True),
    Column("principal", Text, primary_key=True),
    Column("born", BigInteger, nullable=False),
    Column("stamp", BigInteger, nullable=False),
)

# `guard/memory.py` says what these two hold.
read_marks = Table(
    "read_marks",
    metadata,
    Column("reader", Text, primary_key=True),
    Column("session", Text, primary_key=True),
    Column("capability", Text, primary_key=True),
    Column("label", Text, primary_key=True),
    Column("first", Double, nullable=False),
    Column("last", Double, nullable=False, index=True),
    Column("call_id", Text, nullable=False),
    Index("read_marks_by_reader", "reader", "last"),
)

read_texts = Table(
    "read_texts",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("workspace", Text, nullable=False),
    Column("reader", Text, nullable=False),
    Column("session", Text, nullable=False),
    Column("time", Double, nullable=False),
    Column("until", Double, nullable=False, index=True),
    Column("size", Integer, nullable=False),
    Column("body", Text, nullable=False),
    Index("read_texts_by_session", "reader", "session", "time"),
    Index("read_texts_by_workspace", "workspace", "time", "size"),
)

# Quotas, and the cache's generations; see `admission/buckets.py`.
buckets = Table(
    "buckets",
    metadata,
    Column("key", Text, primary_key=True),
    Column("tokens", Double, nullable=False),
    Column("counted", Double, nullable=False),
    Column("until", Double, nullable=False),
)

# Cookies that have not been logged out and codes that have not been used, by their SHA-256.
logins = Table(
    "logins",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("until", Double, nullable=False),
    Index("logins_by_until", "until"),
)

# See `ClientGrant`.
grants = Table(
    "grants",
    metadata,
    Column("id", Text, primary_key=True),
    Column("workspace", Text, nullable=False),
    Column("person", Text, nullable=False),
    Column("content", Text, nullable=False),
    Column("generation", Integer, nullable=False),
    Column("created", Double, nullable=False),
    Column("renewed", Double, nullable=False),
    Column("until", Double, nullable=False, index=True),
    Index("grants_by_person", "workspace", "person"),
)

# See `ConnectionRow`.
connections = Table(
    "connections",
    metadata,
    Column("workspace", Text, primary_key=True),
    Column("person", Text, primary_key=True),
    Column("env", Text, primary_key=True),
    Column("credential", Text, primary_key=True),
    Column("born", BigInteger, nullable=False),
    Column("id", Text, nullable=False),
    Column("created", Double, nullable=False),
    Column("tokens", Text, nullable=False),
    Column("fault", Text, nullable=False),
    Column("version", BigInteger, nullable=False),
    Column("heartbeat", BigInteger, nullable=False),
)

# `credentials/secret_store.py` keeps them.
secrets = Table(
    "secrets",
    metadata,
    Column("owner", Text, primary_key=True),  # a workspace
    Column("name", Text, primary_key=True),
    Column("value", Text, nullable=False),  # encrypted
    Column("author", Text, nullable=False),
    Column("changed", Double, nullable=False),
    # Random at each write, so that the sum over all rows shows whether any has changed.
    Column("stamp", BigInteger, nullable=False),
)

# Messages on their way to another executor; see `db/mail.py`. Each is deleted when it is taken.
mail = Table(
    "mail",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("box", Text, nullable=False),
    Column("until", Double, nullable=False),
    Column("body", Text, nullable=False),
)

# What MCP clients have asked for with `logging/setLevel`.
log_levels = Table(
    "log_levels",
    metadata,
    Column("session", Text, primary_key=True),
    Column("level", Text, nullable=False),
    Column("until", Double, nullable=False),
)

# The resources that an MCP client has subscribed to, for whichever executor gets its stream.
subscriptions = Table(
    "subscriptions",
    metadata,
    Column("session", Text, nullable=False, index=True),
    Column("uri", Text, nullable=False),
    Column("until", Double, nullable=False, index=True),
)
