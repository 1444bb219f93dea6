"""The trusted side: rounds, checks, statistics. It never loads a submission."""
