"""Decides what reports, summaries, tables and plots may hold of a user's commands and failures.

People forward these. No list of patterns finds every secret, so a value is left out unless a reader needs it.
"""
