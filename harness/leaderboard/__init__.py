"""The leaderboard: submit, queue, run, rank. It needs the extra `server`; only the judge's process imports torch."""
