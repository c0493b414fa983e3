"""Adds what callers have read, for the flow rule."""

import sqlalchemy as sa
from alembic import op

revision = "11"
down_revision = "10"


def upgrade() -> None:
    op.add_column("results", sa.Column("labels", sa.Text(), nullable=False, server_default=""))
    op.create_table(
        "read_marks",
        sa.Column("reader", sa.Text(), primary_key=True),
        sa.Column("session", sa.Text(), primary_key=True),
        sa.Column("capability", sa.Text(), primary_key=True),
        sa.Column("label", sa.Text(), primary_key=True),
        sa.Column("first", sa.Double(), nullable=False),
        sa.Column("last", sa.Double(), nullable=False, index=True),
        sa.Column("call_id", sa.Text(), nullable=False),
    )
    op.create_index("read_marks_by_reader", "read_marks", ["reader", "last"])
    op.create_table(
        "read_texts",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        sa.Column("workspace", sa.Text(), nullable=False),
        sa.Column("reader", sa.Text(), nullable=False),
        sa.Column("session", sa.Text(), nullable=False),
        sa.Column("time", sa.Double(), nullable=False),
        sa.Column("until", sa.Double(), nullable=False, index=True),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("body", sa.Text(), nullable=False),
    )
    op.create_index("read_texts_by_session", "read_texts", ["reader", "session", "time"])
    op.create_index("read_texts_by_workspace", "read_texts", ["workspace", "time", "size"])
