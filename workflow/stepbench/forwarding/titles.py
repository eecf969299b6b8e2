"""Names the points of `stepbench ab` by what differs in their commands, since a reader forgets a and b."""

import re
import shlex
from collections import Counter
from string import ascii_lowercase

from stepbench.records import Experiment, Point

BASELINE = "baseline"
REPEATED_COMMAND = "STEPBENCH_POINT"
"""This variable tells a command apart from an earlier one that is the same."""
_LONGEST = 60
_OPTION = re.compile(r"--?[a-zA-Z]")


def add_titles(experiment: Experiment, points: dict[str, Point]) -> None:
    """Sets the title of each member, if they are called a, b and so on and differ only in their commands."""
    members = experiment.members
    own = [points[member.point] for member in members]
    rests = [
        {name: value for name, value in point.settings.items() if name not in ("command", "env")}
        for point in own
    ]
    is_lettered = [member.label for member in members] == list(ascii_lowercase[: len(members)])
    if not is_lettered or not all(point.argv for point in own) or any(rest != rests[0] for rest in rests):
        return
    titles = titles_of([_typed_words(point) for point in own])
    for member, title in zip(members, titles, strict=True):
        member.title = title if titles.count(title) == 1 else f"{title} ({member.label})"


def titles_of(commands: list[list[str]]) -> list[str]:
    """Gives each command the options that set it apart. The first command is the baseline."""
    baseline, *others = (Counter(_options(words)) for words in commands)
    titles = [_joined(baseline - _in_all([baseline, *others])) or BASELINE]
    for other in others:
        if added := other - baseline:
            titles.append(_joined(added))
        elif removed := baseline - other:
            titles.append(f"without {_joined(removed)}")
        else:
            titles.append("the same options")
    return titles


def _typed_words(point: Point) -> list[str]:
    given = point.settings.get("env") or {}
    variables = [f"{name}={value}" for name, value in given.items() if name != REPEATED_COMMAND]
    is_a_shell_line = len(point.argv) == 3 and point.argv[:2] == ["bash", "-c"]
    return variables + (point.argv[2].split() if is_a_shell_line else list(map(shlex.quote, point.argv)))


def _options(words: list[str]) -> list[str]:
    """Joins each flag with its value, as in `--width 256`. Other words stand alone."""
    found: list[str] = []
    for before, word in zip(["", *words], words, strict=False):
        if _OPTION.match(before) and "=" not in before and not _OPTION.match(word):
            found[-1] += f" {word}"
        else:
            found.append(word)
    return found


def _in_all(commands: list[Counter[str]]) -> Counter[str]:
    shared = commands[0].copy()
    for options in commands[1:]:
        shared &= options
    return shared


def _joined(options: Counter[str]) -> str:
    text = " ".join(options.elements())
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST // 2]}...{text[-_LONGEST // 2 :]}"
