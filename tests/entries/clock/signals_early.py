import takeover

takeover.take_over(takeover.signal_early)
