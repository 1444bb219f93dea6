"""Drivers for a problem in GPU MODE's layout: one for the submission's ranks, one for the reference's own."""
