"""Adds the results that are kept behind handles."""

import sqlalchemy as sa
from alembic import op

revision = "10"
down_revision = "9"


def upgrade() -> None:
    op.create_table(
        "results",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("workspace", sa.Text(), nullable=False),
        sa.Column("owner", sa.Text(), nullable=False),
        sa.Column("env", sa.Text(), nullable=False),
        sa.Column("capability", sa.Text(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("until", sa.Double(), nullable=False, index=True),
    )
    op.create_index("results_by_owner", "results", ["workspace", "owner", "until"])
    op.create_table(
        "result_parts",
        sa.Column("result_id", sa.Text(), primary_key=True),
        sa.Column("position", sa.Integer(), primary_key=True),
        sa.Column("until", sa.Double(), nullable=False, index=True),
        sa.Column("data", sa.LargeBinary(), nullable=False),
    )
