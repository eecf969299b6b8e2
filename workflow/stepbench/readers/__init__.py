"""One file per profiler or log format."""

REVISION = 5
"""Raise it whenever a reader gives another result for the same file."""
