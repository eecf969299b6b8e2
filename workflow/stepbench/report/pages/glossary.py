"""Turns stepbench's words into buttons, each of which opens the word's meaning beside it."""

import re

from markupsafe import Markup

from stepbench.analysis.tables.columns import Column, layouts
from stepbench.report.pages.prose import prose, unbroken

_SUMMARY = layouts()["summary"].columns
WORDS = {
    "point": _SUMMARY["point"].meaning,
    "baseline": "The point that the others are measured against.",
    "round": "One run of each point, side by side, so that a machine that drifts favours none.",
    "in turns": "The points of a round run at once, and hand the device to each other every few steps.",
    "chore": "Work that recurs between steps, such as evaluation or saving.",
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
    "exposed communication": "Time in which a device communicates, and computes nothing beside it.",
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
    "no metric": "It ran, but its output has no usable value of `metric`.",
    "crashed": "It ended with an error.",
    "pending": "It has not run yet.",
    "gate": "The config asks that the sweep pass only if the runs rule out a slow-down.",
    "winner": "The search's best set-up, confirmed on fresh rounds.",
    "leaner": "Slower than the winner, but in less memory.",
    "ruled out": "The search dropped it for failing, for having no effect, or for computing something else.",
    "regression": "It is slower than the tolerance allows, computes something else, or no longer works.",
    "unjudged": "One of the sweeps has too few usable runs of it.",
    "not ok": "It did not work in the old sweep.",
}
"""These words have their meaning only as a label, and are not looked for in prose."""
_PROSE = re.compile(rf"(\(?)\b(({'|'.join(WORDS)})s?)\b([.,:;)]*)", re.IGNORECASE)
_WITH_PUNCTUATION = Markup('<span class="whole">{}{}{}</span>')
"""A line may otherwise break between a button and the full stop after it."""
_SPELLED = {word.lower(): word for word in WORDS}
_BUTTON = Markup('<button class="term" popovertarget="{id}" aria-describedby="{id}"{skip}>{text}</button>')


class Glossary:
    """Collects the words of one page. Their meanings are HTML popovers, which need no script."""

    def __init__(self) -> None:
        self._ids: dict[tuple[str, str], str] = {}

    def explained(self, sentences: str) -> Markup:
        """Gives text as `prose` does, with a button for the first use of each word."""
        used: set[str] = set()

        def mark_words(text: str) -> Markup:
            html, end = Markup(), 0
            for found in _PROSE.finditer(text):
                before, written, stem, after = found.groups()
                if (word := _SPELLED.get(stem.lower())) and word not in used:
                    used.add(word)
                    html += unbroken(text[end : found.start()])
                    html += _WITH_PUNCTUATION.format(before, self._button(written, word, WORDS[word]), after)
                    end = found.end()
            return html + unbroken(text[end:])

        return prose(sentences, mark_words)

    def heading(self, column: Column) -> Markup:
        return self._button(column.title, column.title, column.meaning)

    def tag(self, state: str, used: list[str] | None = None) -> Markup:
        """Gives a label that explains itself. The Tab key skips those that are already in `used`."""
        word = state.replace("_", " ")
        if not (meaning := WORDS.get(word) or TAGS.get(word)):
            return plain_tag(state)
        is_repeated = used is not None and word in used
        if used is not None and not is_repeated:
            used.append(word)
        return self._button(plain_tag(state), word, meaning, is_repeated)

    def entries(self) -> list[tuple[str, str, str]]:
        """Gives the id, the word and the meaning of all that the page has used so far."""
        found = [(id, word, meaning) for (word, meaning), id in self._ids.items()]
        return sorted(found, key=lambda entry: entry[1].lower())

    def _button(self, text: str, word: str, meaning: str, is_skipped: bool = False) -> Markup:
        key = _SPELLED.get(word.lower(), word), meaning
        id = self._ids.setdefault(key, f"word-{len(self._ids)}")
        return _BUTTON.format(id=id, text=text, skip=Markup(' tabindex="-1"' if is_skipped else ""))


def plain_tag(state: str) -> Markup:
    word = state.replace("_", " ")
    return Markup('<span class="tag {}">{}</span>').format(word.replace(" ", "-"), word)
