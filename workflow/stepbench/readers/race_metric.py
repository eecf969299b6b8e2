"""Finds the readings of a race's metric in a run's output, each with its place there."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

from stepbench.readers.log_lines import without_colours
from stepbench.readers.metric import MetricError, check_pattern

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|nan|inf"
_SPLIT_BEFORE = r"\b(train(?:ing)?|val(?:id(?:ation)?)?|test|eval|dev)[ _/]$"
_LOWER = "loss|error|err|ppl|perplexity|wer|cer|bpb|bpc|mse|rmse|mae|nll|fid"
_HIGHER = "acc|accuracy|auc|auroc|f1|bleu|rouge|map|miou|iou|dice|reward|return|psnr|precision|recall"


def pattern_of(metric: str) -> str:
    """Takes a text as the name before a number, unless it has a group with a class of characters in it."""
    if re.search(r"\([^)]*(\\[dSw]|\[|\.[*+])", metric):
        check_pattern(metric)
        return metric
    name = "[ _/-]".join(map(re.escape, re.split("[ _/-]", metric.rstrip(" :="))))
    return rf"""(?i)(?<![\w/.-]){name}(?!\w)['"]?\s*[:=]?\s*['"]?({_NUMBER})"""


def is_higher_better(metric: str) -> bool | None:
    """Goes by the words in its name. It gives None if they do not tell."""
    words = re.findall(r"[a-z]+\d?", re.sub(r"\\\w", " ", metric).lower())
    lower, higher = (
        any(re.fullmatch(rf"(?:{known})\d?", word) for word in words) for known in (_LOWER, _HIGHER)
    )
    return None if lower == higher else higher


def readings(log: Path, pattern: str) -> Iterator[tuple[int, float]]:
    """Gives each value with the place of its last byte, since a line may be begun long before it is ended."""
    compiled, place, words_before = re.compile(pattern), 0, set[str]()
    with log.open(encoding="latin-1", newline="") as file:  # There each byte is one character.
        for raw in file:
            line, place = without_colours(raw.encode("latin-1").decode(errors="replace")), place + len(raw)
            for match in (each for each in compiled.finditer(line) if each[1]):
                words_before.update(re.findall(_SPLIT_BEFORE, line[: match.start()][-20:].lower()))
                yield place - (len(line) - match.end(1)) - 1, _as_a_number(match[1])
    if len(words_before) > 1:
        listed = " and ".join(f"'{each}'" for each in sorted(words_before))
        raise MetricError(f"`metric` is printed after both {listed}; put the one that you want before it")


def _as_a_number(text: str) -> float:
    try:
        value = float(text.rstrip("."))
    except ValueError:
        raise MetricError(f"`metric` found '{text[:80]}', which is not a number") from None
    return value if math.isfinite(value) else math.nan
