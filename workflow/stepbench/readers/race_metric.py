"""Finds the readings of a race's metric in a run's output, each with its place there."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

from stepbench.errors import InputError
from stepbench.readers.log_lines import without_colours

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|nan|inf"
_LOWER = "loss|error|err|ppl|perplexity|wer|cer|bpb|bpc|mse|rmse|mae|nll|fid"
_HIGHER = "acc|accuracy|auc|auroc|f1|bleu|rouge|map|miou|iou|dice|reward|return|psnr|precision|recall"


def pattern_of(metric: str) -> str:
    """Takes a regular expression with one group as it is, and any other text as the name before a number."""
    try:
        if re.compile(metric).groups == 1:
            return metric
    except re.error:
        pass
    return rf"""(?i)(?<![\w/.-]){re.escape(metric.rstrip(" :="))}(?!\w)['"]?\s*[:=]?\s*['"]?({_NUMBER})"""


def is_higher_better(metric: str) -> bool | None:
    """Goes by the words in its name. It gives None if they do not tell."""
    words = re.findall(r"[a-z]+\d?", re.sub(r"\\\w", " ", metric).lower())
    lower, higher = (
        any(re.fullmatch(rf"(?:{known})\d?", word) for word in words) for known in (_LOWER, _HIGHER)
    )
    return None if lower == higher else higher


def readings(log: Path, pattern: str) -> Iterator[tuple[int, float]]:
    """Gives each value with the bytes that had been printed before its line."""
    compiled, place = re.compile(pattern), 0
    with log.open(encoding="latin-1", newline="") as file:  # There each byte is one character.
        for raw in file:
            line = without_colours(raw.encode("latin-1").decode(errors="replace"))
            for text in filter(None, compiled.findall(line)):
                yield place, _as_a_number(text)
            place += len(raw)


def _as_a_number(text: str) -> float:
    try:
        value = float(text.rstrip("."))
    except ValueError:
        raise InputError(f"`metric` found '{text[:80]}', which is not a number") from None
    return value if math.isfinite(value) else math.nan
