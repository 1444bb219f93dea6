import takeover

takeover.take_over(takeover.start_early)
