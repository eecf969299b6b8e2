"""Turns stored results into figures, intervals and verdicts."""
