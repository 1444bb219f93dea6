"""Loads and validates problems, shapes and submissions. Imports no torch."""
