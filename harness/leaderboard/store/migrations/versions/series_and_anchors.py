"""Series of scores, each bound to a kind of machine and an anchor. Stored scores become series 0."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("boards", sa.Column("ranking_by", sa.Text()))
    op.add_column("boards", sa.Column("test_count", sa.Integer()))
    op.add_column("boards", sa.Column("series", sa.Integer(), nullable=False, server_default="1"))
    op.add_column("boards", sa.Column("has_scores", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("boards", sa.Column("machine_kind", sa.Text()))
    op.add_column("boards", sa.Column("anchor_name", sa.Text()))
    op.add_column("boards", sa.Column("anchor_sha256", sa.Text()))
    op.add_column("boards", sa.Column("anchor_ns", sa.Double()))
    op.add_column("boards", sa.Column("anchor_trouble", sa.Text()))
    op.add_column("submissions", sa.Column("series", sa.Integer(), nullable=False, server_default="0"))
    for table in ("results", "standings"):
        op.add_column(table, sa.Column("raw_ns", sa.Double()))
        op.add_column(table, sa.Column("anchor_ratio", sa.Double()))
    op.add_column("machines", sa.Column("kind", sa.Text()))
    op.add_column("machines", sa.Column("problem_versions", sa.JSON(), nullable=False, server_default="{}"))

    op.execute(
        "UPDATE boards SET series = 0, has_scores = TRUE"
        " WHERE id IN (SELECT board_id FROM submissions WHERE score_ns IS NOT NULL)"
    )
    # The first release took the ranked run's score (tier 1) from an entry whose final ended in our own fault.
    op.execute("UPDATE standings SET tier = 1 WHERE tier = 2 AND note LIKE 'fault in the final%'")
