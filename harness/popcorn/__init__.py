"""What GPU MODE's tools speak: the evaluator's log protocol, and the submit client."""

TOKEN_HEADER = "X-Popcorn-Cli-Id"
