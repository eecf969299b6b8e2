"""Puts a status into a sentence."""

_WHAT_HAPPENED = {
    "ok": "worked",
    "oom": "ran out of memory",
    "unsupported": "could not run on this machine",
    "no_effect": "had a switch with no effect",
    "timeout": "timed out",
    "diverged": "diverged",
    "no_metric": "printed no usable value of `metric`",
    "crashed": "crashed",
    "pending": "has not run yet",
}


def what_happened(status: str) -> str:
    """Gives the words that follow the name of a point or a pass, as in "'a' ran out of memory"."""
    return _WHAT_HAPPENED[status]
