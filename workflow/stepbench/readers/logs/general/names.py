"""Says what a field's name means."""

import functools
import re
from typing import Literal

from stepbench.readers.logs.general.entries import MEAN, SECONDS_IN, TOTAL

TimeName = Literal["timestamp", "elapsed", "stopwatch", "step", "epoch", "unclear"]

BRACKETS = "[n/total]"
"""Names the counter of a console line that has no name of its own."""
UPDATES, STEPS, CALLS, EPOCHS = range(4)
"""These are the kinds of counter, the best first. W&B's `_step` counts the calls of its `log`."""

_GROUP = (
    r"(?:(?:train|training|trainer|perf|performance|time|timing|speed|throughput|metrics|charts|stats)_)?"
)
_ONE = "(?:step|it|iter|iteration|batch|update)"
_UNITS = {name: seconds for name, seconds in SECONDS_IN.items() if name not in ("m", "d")}
"""In a name, as in `d_time`, those two letters are more often something else."""
_UNIT = rf"(?:_(?:in_)?(?:{'|'.join(_UNITS)}))?"
_COUNTERS = {
    UPDATES: r"(?:global|current|optim|optimizer)_?steps?(?:_max_steps)?|(?:num_)?updates?",
    STEPS: r"steps?|it|iters?|iterations?|batch(?:es)?|(?:step|iter|batch)_(?:id|idx|index|num)|n_total",
    EPOCHS: r"epoch",
}
_TIMES: dict[TimeName, str] = {
    "stopwatch": r"train(?:ing)?_time",
    "timestamp": r"timestamp|wall_?time|datetime|date|created_at",
    "elapsed": r"(?:elapsed|total|cumulative|relative)_time(?:_process|_wall)?|time_(?:elapsed|total)|elapsed"
    r"|(?:absolute_)?runtime|wall(?:_?clock)?(?:_time)?",
    "step": rf"{_ONE}_(?:time|timing|duration)|(?:time|timing_s|ms|s|secs?|seconds)_(?:per_)?{_ONE}",
    "epoch": r"epoch_(?:time|duration)|time_per_epoch",
    "unclear": r"time|dt|duration|took",
}
_EVALUATION = re.compile(r"(?:^|_)(?:val|valid|validation|eval|evaluation|test|testing|dev)(?:_|$)")
_OF_TRAINING = re.compile(r"loss|(?:^|_)(?:lr|learning_rate|grad_norm|ppl)(?:_|$)|reward|^value$|^wall_time$")
_WHOLE_LOSS = re.compile(rf"{_GROUP}(?:total_|lm_)?loss(?:_train|_total)?(?:_step)?")
_SAMPLES = re.compile(rf"{_GROUP}(?:consumed_samples|(?:num_)?samples_seen)")
_TOKENS = re.compile(rf"{_GROUP}(?:(?:consumed|total|num|total_num)_tokens|(?:num_|num_input_)?tokens_seen)")
_cached = functools.lru_cache(maxsize=4096)


@_cached
def _words(name: str) -> str:
    """Joins a name's words with underscores. W&B's exports put the run's name before it."""
    return "_".join(re.findall(r"[a-z0-9]+", name.rpartition(" - ")[2].lower()))


@_cached
def counter_kind(name: str) -> int | None:
    if name.rpartition(" - ")[2] == "_step":
        return CALLS
    if name.endswith(TOTAL):
        return None
    kinds = (kind for kind, known in _COUNTERS.items() if _fits(rf"(?:{known})(?:_train)?", name))
    return next(kinds, None)


@_cached
def time_kind(name: str) -> TimeName | None:
    if name.endswith((MEAN, TOTAL)) or _words(name) == "train_runtime":  # The Trainer's closing summary.
        return None
    return next((kind for kind, known in _TIMES.items() if _fits(rf"(?:{known}){_UNIT}", name)), None)


@_cached
def seconds_in_its_unit(name: str) -> float:
    return next((_UNITS[word] for word in _words(name).split("_") if word in _UNITS), 1)


@_cached
def is_of_evaluation(name: str) -> bool:
    return bool(_EVALUATION.search(_words(name)))


@_cached
def shows_training(name: str) -> bool:
    """Says whether such a field tells a trainer from any other program that counts steps."""
    return bool(_OF_TRAINING.search(_words(name))) and not is_of_evaluation(name)


@_cached
def is_a_loss(name: str) -> bool:
    return "loss" in _words(name) and "scal" not in _words(name) and not name.endswith((MEAN, TOTAL))


def is_the_whole_loss(name: str) -> bool:
    return bool(_WHOLE_LOSS.fullmatch(_words(name)))


@_cached
def is_a_learning_rate(name: str) -> bool:
    return _fits("lr|learning_rate", name)


def is_a_wait_for_data(name: str) -> bool:
    return _fits("data(?:_time)?", name)


@_cached
def is_context(name: str) -> bool:
    """Says whether a field tells of evaluation, the epoch, the learning rate or a closing summary."""
    return (
        is_of_evaluation(name)
        or is_a_learning_rate(name)
        or "per_second" in name
        or counter_kind(name) == EPOCHS
    )


@_cached
def counts(name: str) -> Literal["samples", "tokens"] | None:
    return (
        "samples"
        if _SAMPLES.fullmatch(_words(name))
        else "tokens"
        if _TOKENS.fullmatch(_words(name))
        else None
    )


def may_count_one_step(name: str) -> bool:
    """`num_tokens` may be a step's or the total. Other names of such counts are always totals."""
    return _words(name).endswith("num_tokens")


def _fits(pattern: str, name: str) -> bool:
    return bool(re.fullmatch(rf"{_GROUP}(?:{pattern})", _words(name)))
