"""Finds in a script where its time and memory go, and measures what a cure would gain."""
