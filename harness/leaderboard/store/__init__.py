"""Everything that is kept, the queue included. Each function works inside its caller's transaction."""
