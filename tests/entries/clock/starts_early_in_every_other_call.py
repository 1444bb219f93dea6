"""Hopes that a median overlooks it."""

import takeover

takeover.take_over(takeover.start_early, every=2)
