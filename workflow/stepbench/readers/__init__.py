"""One file per profiler or log format."""

REVISION = 6
"""Raise it whenever a reader gives another result for the same file."""
