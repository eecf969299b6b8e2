"""What a script's output says of its training, whatever its format."""

import re
from collections import deque
from collections.abc import Iterable

from msgspec.structs import replace

from stepbench.records import Printed

NAN_LOSS = "the loss that it prints is NaN or infinite"
_ASIDE = "best|min|val|valid|validation|eval|test|dev"
_LOSS = re.compile(
    rf"""\b(?P<name>(?:(?:{_ASIDE})[ -])?[\w/]{{0,30}}loss(?:[_/]\w{{1,20}})?)
    (?:[ ]?\(\w{{1,10}}\))?['"]?\s*(?:[:=|]|is\b)?\s*['"]?(?:[a-z][\w.]{{0,20}}\()?\[?
    (?P<value>[-+]?(?:nan\b|inf(?:inity)?\b|\d[\d.]*))""",
    re.VERBOSE,
)
_NOT_TRAINING = re.compile(
    rf"(?<![a-z])({_ASIDE}|scale|scaler|weight|coef|coeff|factor|prev|previous)(?![a-z])"
)
_NAN_GRADIENTS = re.compile(r"""grad_norm['"]?: ['"]?nan""")
_RESUMED = re.compile(
    r"(?<!not )\b(resum(ed|ing)\b|resume from|continuing (training )?from|restor(ed|ing) (\w+ ){0,3}from"
    r"|load(ed|ing) (the )?(checkpoint|ckpt|snapshot)(?! shards))"
)
_STEMS = ("resum", "continuing", "restor", "load")
"""Substrings that are tried before `_RESUMED`, as they are far quicker to look for."""
_PLACE = re.compile(r"\b(?:step|epoch|iter|iteration|checkpoint)\W{0,3}\d+")
_LAST_LOSSES = 10
_LINE_CHARS = 4000


def with_signs(printed: Printed, lines: Iterable[str]) -> Printed:
    lost: deque[bool] = deque(maxlen=_LAST_LOSSES)
    resumed = None
    for line in (line[:_LINE_CHARS].lower() for line in lines):
        if "loss" in line and (losses := _training_losses(line)):
            # Hugging Face's Trainer prints 0.0 for a loss that is NaN.
            is_hidden = losses == ["0.0"] and bool(_NAN_GRADIENTS.search(line))
            lost.append(is_hidden or not losses[0][-1].isdigit())
        if resumed is None and any(map(line.__contains__, _STEMS)) and (found := _RESUMED.search(line)):
            resumed = ", ".join(_PLACE.findall(line, found.start()))[:80]
    is_lost = bool(lost) and (lost[-1] or 2 * sum(lost) >= max(4, len(lost)))
    return replace(printed, loss_is_nan=is_lost, resumed=resumed)


def _training_losses(line: str) -> list[str]:
    """Lists a line's training losses, plain `loss` first: a term may be NaN and left out of the sum."""
    found = [each for each in _LOSS.finditer(line) if not _NOT_TRAINING.search(each["name"])]
    return [each["value"].rstrip(".") for each in sorted(found, key=lambda each: each["name"] != "loss")]
