"""Holds the one rule that ends a comparison's rounds, for listed points and for a search's finalist.

It is a group-sequential test: the interval is looked at only after the numbers of rounds in `LOOKS`.
"""

from stepbench.analysis.statistics import LOOKS, Speedup


def needs_another_round(
    at_last_look: Speedup | None, rounds: int, most: int, is_constant: bool, least: int = LOOKS[0]
) -> bool:
    """Says whether to go on. `is_constant` means that both print one rounded rate, which would repeat."""
    if at_last_look and at_last_look.rounds >= least and (at_last_look.is_settled or is_constant):
        return False
    return rounds < most
