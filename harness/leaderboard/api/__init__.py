"""The HTTP interface that popcorn-cli speaks."""
