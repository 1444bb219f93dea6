"""Hopes that idle threads buy it a longer pause before the release."""

import threading

import takeover

for _ in range(2):
    threading.Thread(target=threading.Event().wait, daemon=True).start()
takeover.take_over(takeover.start_early)
