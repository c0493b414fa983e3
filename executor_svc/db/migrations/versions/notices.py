"""Adds the ends of parked calls, for webhooks, and further counts for reports."""

import sqlalchemy as sa
from alembic import op

revision = "12"
down_revision = "11"


def upgrade() -> None:
    op.add_column(
        "calls", sa.Column("was_parked", sa.Integer(), nullable=False, server_default="0")
    )
    op.add_column("calls", sa.Column("parked_end", sa.Double()))
    op.execute("UPDATE calls SET was_parked = 1 WHERE waiting_for <> '' AND parent IS NULL")
    ended = sa.text("parked_end IS NOT NULL")
    op.create_index(
        "calls_ended",
        "calls",
        ["workspace", "parked_end"],
        sqlite_where=ended,
        postgresql_where=ended,
    )
    op.create_table(
        "result_cursors",
        sa.Column("workspace", sa.Text(), primary_key=True),
        sa.Column("webhook", sa.Text(), primary_key=True),
        sa.Column("position", sa.Double(), nullable=False),
    )
    for name in ("retries", "fallbacks", "replays"):
        op.add_column(
            "rollups", sa.Column(name, sa.BigInteger(), nullable=False, server_default="0")
        )
