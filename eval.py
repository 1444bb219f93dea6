#!/usr/bin/env python3
"""The moe-arena command in a checkout. Try `python eval.py --help`."""

from harness.cli.app import main

if __name__ == "__main__":
    main()
