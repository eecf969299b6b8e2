"""Explains each of stepbench's words where a page first uses it."""

import re
from collections.abc import Iterable

from stepbench.analysis.tables.columns import Column, layouts

_SUMMARY = layouts()["summary"].columns
WORDS = {
    "point": _SUMMARY["point"].meaning,
    "baseline": "The point that the others are measured against.",
    "round": "One run of each point, side by side, so that a machine that drifts favours none.",
    "95% interval": _SUMMARY["speedup_low"].meaning,
    "inconclusive": "The runs vary too much to tell whether it is faster, slower or the same.",
    "resolution": "The smallest difference in speed that counts: 2%, unless the config says otherwise.",
    "mathematics": "It held if what was compared, such as gradients and buffers, differs only by rounding.",
    "parity": "The check of whether the mathematics held, so that a point still trains the same model.",
    "MFU": _SUMMARY["mfu"].meaning,
    "rung": "A point of a ladder, which adds one change to the point below it.",
    "rank": layouts()["kernels"].columns["rank"].meaning,
    "kernel": layouts()["kernels"].columns["name"].meaning,
    "gemm": "A matrix product, which is most of a model's arithmetic.",
    "machine card": "Short tests of the most that this machine can compute, copy and communicate.",
    "unexplained": "Time of the step that no kernel accounts for, such as Python's or the loader's.",
    "slow-down": "What the profiler itself adds to a step. It is taken off, to arrive at the measured step.",
    "oom": "It ran out of memory.",
    "no effect": "A switch should have changed what was executed, and did not.",
}
TAGS = {
    "faster": "Its whole interval lies above 1.",
    "slower": "Its whole interval lies below 1.",
    "same": "Its whole interval lies too near 1 to matter.",
    "recommended": "The fastest point that does the baseline's work and has failed no check.",
    "pass": "The mathematics held.",
    "fail": "It computes something else, so its speed is no gain.",
    "error": "The check of its mathematics could not be made.",
    "not checked": "Nothing is known of its mathematics.",
    "acted": "Its runs executed something else than runs without that switch.",
    "in effect": "It was seen in the run, and is not what sets this point apart.",
    "nothing to act on": "The model has no part that this switch applies to.",
    "unverified": "The runs cannot show whether it acted.",
    "unsupported": "This machine cannot do what a setting asks.",
    "timeout": "It passed its time limit.",
    "diverged": "Its loss stopped being a finite number.",
    "crashed": "It ended with an error.",
    "pending": "It has not run yet.",
    "gate": "The config asks that the sweep fail if a point is slower or cannot be judged.",
    "winner": "The search's best set-up, confirmed on fresh rounds.",
    "leaner": "Slower than the winner, but in less memory.",
    "ruled out": "The search dropped it for failing, for having no effect, or for computing something else.",
    "regression": "It is slower than the tolerance allows, computes something else, or no longer works.",
    "unjudged": "One of the sweeps has too few usable runs of it.",
    "not ok": "It did not work in the old sweep.",
}
"""These words have their meaning only as a label, and are not looked for in prose."""
_PROSE = re.compile(rf"\b({'|'.join(WORDS)})s?\b".lower())
_TAG = re.compile(r'class="tag [^>]*>([^<]+)')
_MARKUP = re.compile(r"<code>[^<]*|<[^>]*>")
_SPELLED = {word.lower(): word for word in WORDS}


class Glossary:
    """Tracks which words one page has explained, as it is written from top to bottom."""

    def __init__(self) -> None:
        self._explained: dict[tuple[str, str], tuple[str, str]] = {}

    def news(self, html: str, columns: Iterable[Column] = ()) -> list[tuple[str, str]]:
        """Gives the words and columns of this part that no part above has had, each with its meaning."""
        text = _MARKUP.sub(" ", html).lower().replace("no_effect", "no effect")
        found = [
            *((each.title, meaning(each.title.lower()) or each.meaning) for each in columns),
            *((tag, TAGS[tag]) for tag in _TAG.findall(html) if tag in TAGS),
            *((_SPELLED[word], meaning(word)) for word in _PROSE.findall(text)),
        ]
        before = len(self._explained)
        for entry in found:
            self._explained.setdefault((entry[0].lower(), entry[1]), entry)
        return list(self._explained.values())[before:]

    def everything(self) -> list[tuple[str, str]]:
        return [entry for _, entry in sorted(self._explained.items())]


def meaning(word: str) -> str:
    return WORDS.get(_SPELLED.get(word, "")) or TAGS.get(word, "")
