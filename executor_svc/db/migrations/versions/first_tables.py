"""The ledger and the event log."""

import secrets

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "buckets",
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("tokens", sa.Double(), nullable=False),
        sa.Column("counted", sa.Double(), nullable=False),
        sa.Column("until", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_table(
        "calls",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("workspace", sa.Text(), nullable=False),
        sa.Column("env", sa.Text(), nullable=False),
        sa.Column("principal", sa.Text(), nullable=False),
        sa.Column("end_user", sa.Text(), nullable=False),
        sa.Column("capability", sa.Text(), nullable=False),
        sa.Column("is_write", sa.Integer(), nullable=False),
        sa.Column("key", sa.Text(), nullable=True),
        sa.Column("request_hash", sa.Text(), nullable=False),
        sa.Column("fingerprint", sa.Text(), nullable=False),
        sa.Column("lock", sa.Text(), nullable=True),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("waiting_for", sa.Text(), nullable=False),
        sa.Column("owner", sa.Text(), nullable=False),
        sa.Column("revision", sa.Text(), nullable=False),
        sa.Column("decided_by", sa.Text(), nullable=False),
        sa.Column("created", sa.Double(), nullable=False),
        sa.Column("claimed", sa.Double(), nullable=True),
        sa.Column("deadline", sa.Double(), nullable=False),
        sa.Column("until", sa.Double(), nullable=False),
        sa.Column("wake_at", sa.Double(), nullable=True),
        sa.Column("settled", sa.Double(), nullable=True),
        sa.Column("request", sa.Text(), nullable=False),
        sa.Column("result", sa.Text(), nullable=False),
        sa.Column("parent", sa.Text(), nullable=True),
        sa.Column("step", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("calls_by_caller", "calls", ["principal", "claimed"], unique=False)
    op.create_index("calls_by_capability", "calls", ["capability", "claimed"], unique=False)
    op.create_index("calls_by_claimed", "calls", ["claimed"], unique=False)
    op.create_index("calls_by_fingerprint", "calls", ["fingerprint", "settled"], unique=False)
    op.create_index("calls_by_key", "calls", ["key"], unique=True)
    op.create_index(
        "calls_by_lock",
        "calls",
        ["lock"],
        unique=False,
        sqlite_where=sa.text("settled IS NULL AND lock IS NOT NULL"),
        postgresql_where=sa.text("settled IS NULL AND lock IS NOT NULL"),
    )
    op.create_index(
        "calls_by_parent",
        "calls",
        ["parent"],
        unique=False,
        sqlite_where=sa.text("parent IS NOT NULL"),
        postgresql_where=sa.text("parent IS NOT NULL"),
    )
    op.create_index(
        "calls_by_settled",
        "calls",
        ["settled"],
        unique=False,
        sqlite_where=sa.text("settled IS NOT NULL"),
        postgresql_where=sa.text("settled IS NOT NULL"),
    )
    op.create_index(
        "calls_by_wake",
        "calls",
        ["wake_at"],
        unique=False,
        sqlite_where=sa.text("settled IS NULL"),
        postgresql_where=sa.text("settled IS NULL"),
    )
    op.create_table(
        "events",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("time", sa.Double(), nullable=False),
        sa.Column("workspace", sa.Text(), nullable=False),
        sa.Column("env", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("call_id", sa.Text(), nullable=False),
        sa.Column("trace_id", sa.Text(), nullable=False),
        sa.Column("principal", sa.Text(), nullable=False),
        sa.Column("end_user", sa.Text(), nullable=False),
        sa.Column("capability", sa.Text(), nullable=False),
        sa.Column("outcome", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("duration_ms", sa.Double(), nullable=False),
        sa.Column("cost", sa.Double(), nullable=False),
        sa.Column("detail", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(
        "events_amiss",
        "events",
        ["time"],
        unique=False,
        sqlite_where=sa.text("outcome <> 'OK' OR reason <> ''"),
        postgresql_where=sa.text("outcome <> 'OK' OR reason <> ''"),
    )
    op.create_index("events_by_call", "events", ["call_id"], unique=False)
    op.create_index("events_by_capability", "events", ["capability", "time"], unique=False)
    op.create_index(
        "events_by_end_user",
        "events",
        ["end_user", "time"],
        unique=False,
        sqlite_where=sa.text("end_user <> ''"),
        postgresql_where=sa.text("end_user <> ''"),
    )
    op.create_index(
        "events_by_kind",
        "events",
        ["kind", "time"],
        unique=False,
        sqlite_where=sa.text("kind <> 'call'"),
        postgresql_where=sa.text("kind <> 'call'"),
    )
    op.create_index("events_by_principal", "events", ["principal", "time"], unique=False)
    op.create_index("events_by_time", "events", ["time"], unique=False)
    op.create_index("events_by_trace", "events", ["trace_id"], unique=False)
    op.create_table(
        "logins",
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("until", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("digest"),
    )
    op.create_index("logins_by_until", "logins", ["until"], unique=False)
    op.create_table(
        "rollups",
        sa.Column("span", sa.Integer(), nullable=False),
        sa.Column("start", sa.BigInteger(), nullable=False),
        sa.Column("workspace", sa.Text(), nullable=False),
        sa.Column("env", sa.Text(), nullable=False),
        sa.Column("capability", sa.Text(), nullable=False),
        sa.Column("principal", sa.Text(), nullable=False),
        sa.Column("outcome", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("bucket", sa.Integer(), nullable=False),
        sa.Column("calls", sa.BigInteger(), nullable=False),
        sa.Column("cost", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint(
            "span",
            "start",
            "workspace",
            "env",
            "capability",
            "principal",
            "outcome",
            "reason",
            "bucket",
        ),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "store",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("turn", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    first_row = sa.text("INSERT INTO store (id, turn) VALUES (:id, 0)")
    op.execute(first_row.bindparams(id=secrets.token_hex(8)))
