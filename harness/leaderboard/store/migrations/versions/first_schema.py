"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "boards",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("hardware", sa.Text(), nullable=False),
        sa.Column("hardware_key", sa.Text(), nullable=False),
        sa.Column("competition", sa.Text()),
        sa.Column("competition_description", sa.Text(), nullable=False),
        sa.Column("deadline", sa.Double()),
        sa.Column("by_invitation", sa.Boolean(), nullable=False),
        sa.Column("problem", sa.Text(), nullable=False),
        sa.Column("problem_version", sa.Integer(), nullable=False),
        sa.Column("aliases", sa.JSON(), nullable=False),
        sa.Column("summary", sa.Text(), nullable=False),
        sa.Column("description", sa.Text(), nullable=False),
        sa.Column("templates", sa.JSON(), nullable=False),
        sa.Column("caveats", sa.JSON(), nullable=False),
        sa.Column("has_reference", sa.Boolean(), nullable=False),
        sa.Column("final_number", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_boards"),
        sa.UniqueConstraint("name", "hardware_key", name="uq_boards_name_hardware_key"),
    )
    op.create_table(
        "machines",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("runner", sa.Text(), nullable=False),
        sa.Column("hardware_keys", sa.JSON(), nullable=False),
        sa.Column("hardware", sa.JSON(), nullable=False),
        sa.Column("seen_at", sa.Double(), nullable=False),
        sa.Column("set_aside_for", sa.Text()),
        sa.Column("wants_check", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_machines"),
    )
    op.create_table(
        "sources",
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("sha256", name="pk_sources"),
    )
    op.create_table(
        "users",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("name_key", sa.Text(), nullable=False),
        sa.Column("token_hash", sa.Text(), nullable=False),
        sa.Column("is_admin", sa.Boolean(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("revoked_at", sa.Double()),
        sa.PrimaryKeyConstraint("id", name="pk_users"),
        sa.UniqueConstraint("name_key", name="uq_users_name_key"),
        sa.UniqueConstraint("token_hash", name="uq_users_token_hash"),
    )
    op.create_table(
        "invitations",
        sa.Column("code_hash", sa.Text(), nullable=False),
        sa.Column("board_names", sa.JSON(), nullable=False),
        sa.Column("user_id", sa.Integer()),
        sa.ForeignKeyConstraint(["user_id"], ["users.id"], name="fk_invitations_user_id"),
        sa.PrimaryKeyConstraint("code_hash", name="pk_invitations"),
    )
    op.create_table(
        "jobs",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("board_id", sa.Integer(), nullable=False),
        sa.Column("user_id", sa.Integer()),
        sa.Column("hardware_key", sa.Text(), nullable=False),
        sa.Column("submission_ids", sa.JSON(), nullable=False),
        sa.Column("final_number", sa.Integer()),
        sa.Column("is_background", sa.Boolean(), nullable=False),
        sa.Column("turn", sa.Integer(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("setbacks", sa.JSON(), nullable=False),
        sa.Column("machine", sa.Text()),
        sa.Column("lease_until", sa.Double()),
        sa.Column("activity", sa.Text(), nullable=False),
        sa.Column("progress", sa.Double(), nullable=False),
        sa.Column("started_at", sa.Double()),
        sa.ForeignKeyConstraint(["board_id"], ["boards.id"], name="fk_jobs_board_id"),
        sa.ForeignKeyConstraint(["user_id"], ["users.id"], name="fk_jobs_user_id"),
        sa.PrimaryKeyConstraint("id", name="pk_jobs"),
    )
    op.create_index("ix_jobs_line", "jobs", ["state", "hardware_key", "is_background", "turn", "id"])
    op.create_table(
        "submissions",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("board_id", sa.Integer(), nullable=False),
        sa.Column("user_id", sa.Integer()),
        sa.Column("mode", sa.Text(), nullable=False),
        sa.Column("file_name", sa.Text(), nullable=False),
        sa.Column("sha256", sa.Text()),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("job_id", sa.Integer(), nullable=False),
        sa.Column("result_id", sa.Integer()),
        sa.Column("score_ns", sa.Double()),
        sa.Column("problem_version", sa.Integer()),
        sa.Column("review", sa.Text()),
        sa.Column("withdrawn_at", sa.Double()),
        sa.Column("disqualified_for", sa.Text()),
        sa.ForeignKeyConstraint(["board_id"], ["boards.id"], name="fk_submissions_board_id"),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="fk_submissions_job_id"),
        sa.ForeignKeyConstraint(["sha256"], ["sources.sha256"], name="fk_submissions_sha256"),
        sa.ForeignKeyConstraint(["user_id"], ["users.id"], name="fk_submissions_user_id"),
        sa.PrimaryKeyConstraint("id", name="pk_submissions"),
    )
    op.create_index("ix_submissions_best", "submissions", ["board_id", "user_id", "score_ns", "id"])
    op.create_index("ix_submissions_board", "submissions", ["board_id", "id"])
    op.create_index("ix_submissions_review", "submissions", ["review"])
    op.create_index("ix_submissions_user", "submissions", ["user_id", "created_at"])
    op.create_table(
        "records",
        sa.Column("board_id", sa.Integer(), nullable=False),
        sa.Column("submission_id", sa.Integer(), nullable=False),
        sa.Column("score_ns", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(["board_id"], ["boards.id"], name="fk_records_board_id"),
        sa.ForeignKeyConstraint(["submission_id"], ["submissions.id"], name="fk_records_submission_id"),
        sa.PrimaryKeyConstraint("board_id", "submission_id", name="pk_records"),
    )
    op.create_table(
        "results",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("submission_id", sa.Integer(), nullable=False),
        sa.Column("job_id", sa.Integer(), nullable=False),
        sa.Column("machine", sa.Text(), nullable=False),
        sa.Column("started_at", sa.Double(), nullable=False),
        sa.Column("ended_at", sa.Double(), nullable=False),
        sa.Column("verdict", sa.Text(), nullable=False),
        sa.Column("message", sa.Text(), nullable=False),
        sa.Column("score_ns", sa.Double()),
        sa.Column("low_ns", sa.Double()),
        sa.Column("high_ns", sa.Double()),
        sa.Column("cases", sa.JSON(), nullable=False),
        sa.Column("flags", sa.JSON(), nullable=False),
        sa.Column("report", sa.LargeBinary()),
        sa.Column("trace", sa.LargeBinary()),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="fk_results_job_id"),
        sa.ForeignKeyConstraint(["submission_id"], ["submissions.id"], name="fk_results_submission_id"),
        sa.PrimaryKeyConstraint("id", name="pk_results"),
        sa.UniqueConstraint("submission_id", "job_id", name="uq_results_submission_id_job_id"),
    )
    op.create_table(
        "standings",
        sa.Column("board_id", sa.Integer(), nullable=False),
        sa.Column("user_id", sa.Integer(), nullable=False),
        sa.Column("submission_id", sa.Integer(), nullable=False),
        sa.Column("result_id", sa.Integer(), nullable=False),
        sa.Column("tier", sa.Integer(), nullable=False),
        sa.Column("score_ns", sa.Double(), nullable=False),
        sa.Column("low_ns", sa.Double(), nullable=False),
        sa.Column("high_ns", sa.Double(), nullable=False),
        sa.Column("cases", sa.JSON(), nullable=False),
        sa.Column("note", sa.Text()),
        sa.ForeignKeyConstraint(["board_id"], ["boards.id"], name="fk_standings_board_id"),
        sa.ForeignKeyConstraint(["result_id"], ["results.id"], name="fk_standings_result_id"),
        sa.ForeignKeyConstraint(["submission_id"], ["submissions.id"], name="fk_standings_submission_id"),
        sa.ForeignKeyConstraint(["user_id"], ["users.id"], name="fk_standings_user_id"),
        sa.PrimaryKeyConstraint("board_id", "user_id", name="pk_standings"),
        sa.UniqueConstraint("submission_id", name="uq_standings_submission_id"),
    )
    op.create_index(
        "ix_standings_order", "standings", ["board_id", "tier", "score_ns", "submission_id", "low_ns", "high_ns"]
    )
