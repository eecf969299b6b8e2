"""The document that `--json` prints. `make docs` writes its schema from these classes."""

from enum import IntEnum
from typing import Annotated, Literal

from msgspec import Meta, Struct

Choice = Literal["keep", "reject", "undecided"]
Goal = Literal["faster", "not_slower"]


class ExitStatus(IntEnum):
    """How a command has ended."""

    OK = 0
    FAILED = 1
    BAD_INPUT = 2
    UNDECIDED = 3
    INTERRUPTED = 130


def _means(text: str) -> Meta:
    return Meta(description=text)


class PointAnswer(Struct):
    """What to do with one point, and the figures behind that."""

    experiment: str
    point: Annotated[str, _means("Its name in the config and the tables; a, b and so on after `ab`.")]
    title: Annotated[str, _means("Its name for people, which says what differs.")]
    baseline: Annotated[str | None, _means("The point that it is compared with.")]
    goal: Annotated[Goal, _means("What it must show to be kept. A gate asks for `not_slower`.")]
    decision: Choice
    reason: Annotated[str, _means("Whole sentences for people. Their wording may change.")]
    next_step: str
    ask_again: Annotated[bool, _means("It is undecided, and the same command would add evidence.")]
    doubts: Annotated[list[str], _means("What a reader should know before trusting the figures.")]
    status: Annotated[str, _means("`ok`, `pending`, or how its worst run failed.")]
    verdict: Literal["baseline", "faster", "slower", "same", "inconclusive"] | None
    speedup: Annotated[float | None, _means("Its speed over the baseline's. Above 1 is faster.")]
    speedup_low: Annotated[float | None, _means("An end of the 95% interval, or null if it is open.")]
    speedup_high: float | None
    rounds: Annotated[int, _means("The paired rounds behind the interval, or 0 if it is unpaired.")]
    parity: Literal["pass", "fail", "error", "not checked"] | None
    step_ms: Annotated[float | None, _means("The mean step, with evaluation, saving and all that recurs.")]
    peak_memory_mb: Annotated[float | None, _means("The GPU's peak, or on a CPU the process's, in MiB.")]
    tensor_memory_mb: Annotated[float | None, _means("On a CPU, the peak of its tensors alone, in MiB.")]
    commit: Annotated[str | None, _means("The hash that its setting `commit` stands for.")]
    device: Annotated[str | None, _means("The device that it really used, where that can be seen.")]


class Finding(Struct):
    """One cause of slowness, as `stepbench profile` measures it."""

    point: str
    cause: str
    file: Annotated[str | None, _means("With `line`, the place in the user's code.")]
    line: int | None
    share: Annotated[float, _means("Its share of the step, from 0 to 1.")]
    gain: Annotated[float | None, _means("The speed-up of a fix, or null where it was not measured.")]
    gain_low: float | None
    gain_high: float | None
    fix: str


class Answer(Struct):
    """The answer of one stepbench command. A later release may add fields without raising `format`."""

    format: Literal[1] = 1
    exit_status: ExitStatus = ExitStatus.OK
    problems: Annotated[list[str], _means("Why the exit status is not 0.")] = []
    points: Annotated[list[PointAnswer], _means("Every point but the baselines that ran well.")] = []
    findings: Annotated[list[Finding], _means("The largest gain comes first.")] = []
    first_slower_commit: Annotated[str | None, _means("The hash that `bisect` has confirmed.")] = None
    other_suspects: Annotated[
        list[str], _means("The commits just before it that `bisect` could not measure. One may be the cause.")
    ] = []
