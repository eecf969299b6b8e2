"""Finds a script's throughput with the user's regular expression."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from stepbench.errors import InputError
from stepbench.readers import units
from stepbench.records import Printed, Readout, Steps

_START_OF_NUMBER = re.compile(r"\d([.,]|[eE][+-]?)?$")
_REST_OF_NUMBER = re.compile(r"\d|[eE][+-]?\d|\.\d|[kKMG]\b")
_RANK = re.compile(
    r"(?i)(?<![a-z_])(?:(?:global_|local_)?rank|(?<!/)(?<!per )gpu|cuda(?=:)|worker|process|\[default)"
    r"[ _:=#\[]{0,2}(\d{1,5})(?![\d.%]|\s?[MG]i?B)"
)
_CONTEXT_CHARS = 200


class MetricError(InputError):
    """The program ran well, and its output gives no usable value of `metric`."""


def check_pattern(pattern: str) -> None:
    """Raises a ValueError unless the text is a regular expression with one group."""
    try:
        groups = re.compile(pattern).groups
    except re.error as error:
        raise ValueError(f"`metric` is not a regular expression: {error}") from None
    if groups != 1:
        raise ValueError(
            f"`metric` needs one group around the number, as in 'ips: ([0-9.]+)', and has {groups}"
        )


@dataclass(frozen=True)
class _Reading:
    text: str
    problem: str
    """The error message if the match is only a part of a number, and else empty."""
    bar_unit: str | None
    """`steps/s` or `s`, where a progress bar printed it."""
    time_unit: str | None
    """The unit of time that follows the number, if any."""
    looks_like_time: bool
    rank: int | None
    bar_share: float | None

    @property
    def value(self) -> float:
        # A sentence's full stop falls to `[0-9.]+` too.
        text = self.text.rstrip(".")
        try:
            return float(text.replace(",", "") if re.fullmatch(r"\d{1,3}(,\d{3})+\.\d+", text) else text)
        except ValueError:
            return math.nan


def read(lines: Iterable[str], readout: Readout) -> tuple[Steps, Printed]:
    """Reads each match as global samples/s, warm-up included. Matches after the warm-up must be positive."""
    readings = list(_readings(lines, readout))
    printed = _printed(readings)
    warmup = readout.warmup_steps * (ranks := printed.printing_ranks(readout))
    if ranks > 1:
        readings = _rank_by_rank(readings)
    for place, reading in enumerate(readings):
        if reading.problem:
            raise MetricError(reading.problem)
        if place >= warmup and not 0 < reading.value < math.inf:
            raise MetricError(f"`metric` found '{reading.text[:80]}', which is not a plain positive number")
    if not readings:
        raise MetricError(f"the output has no match for `metric` ({readout.metric})")
    if len(readings) <= warmup:
        raise MetricError(f"`metric` matched {len(readings)} times, and `warmup_steps` leaves out {warmup}")
    rates = [_samples_per_s(reading, readout) for reading in readings]
    return Steps(warmup, samples_per_s=rates), printed


def survey(lines: Iterable[str], readout: Readout) -> Printed:
    """Summarises the matches in a part of an output, which need not hold a match."""
    return _printed(list(_readings(lines, readout)))


def _printed(readings: list[_Reading]) -> Printed:
    ranks = sorted({each.rank for each in readings if each.rank is not None})
    are_ranks = ranks and (ranks[0] == 0 or ranks[-1] - ranks[0] < len(ranks))  # or else some other figure
    return Printed(
        last=readings[-1].value if readings else None,
        looks_like_time=any(each.looks_like_time and not each.bar_unit for each in readings),
        bar_units=sorted({each.bar_unit for each in readings if each.bar_unit}),
        bar_share=readings[-1].bar_share if readings else None,
        ranks=ranks if are_ranks else [],
    )


def _readings(lines: Iterable[str], readout: Readout) -> Iterator[_Reading]:
    pattern = re.compile(readout.metric)
    for line in lines:
        matches, is_bar = list(pattern.finditer(line)), units.is_bar(line)
        if is_bar and not matches:
            matches = list(pattern.finditer(units.flipped(line)))
        for match in (match for match in matches if match[1] is not None):
            start, end = match.span(1)
            before = match.string[max(0, start - _CONTEXT_CHARS) : start]
            after = match.string[end : end + _CONTEXT_CHARS]
            rank = _RANK.search(before) or _RANK.search(after)
            yield _Reading(
                match[1],
                _problem(match, before, after),
                units.of_bar(line[end : end + _CONTEXT_CHARS])
                if is_bar
                else None,  # flipping moves no number
                units.of_time(after),
                units.looks_like_time(before, after),
                int(rank[1]) if rank else None,
                units.done_share(line) if is_bar else None,
            )


def _problem(match: re.Match[str], before: str, after: str) -> str:
    text = match[1].rstrip(".")
    cut_short = _REST_OF_NUMBER.match(after) or ("." not in text and re.match(r",\d", after))
    # In a line of comma-separated fields, the expression itself names the comma.
    is_field = match.start() < match.start(1) and "," in match.re.pattern.partition("(")[0]
    if cut_short or (not is_field and _START_OF_NUMBER.search(before[-3:])):
        return f"`metric` takes only '{text}' of the number in: {match.string.strip()[:200]}"
    return ""


def _rank_by_rank(readings: list[_Reading]) -> list[_Reading]:
    """Orders readings round-robin by rank, since a buffered rank prints all of its own at once."""
    counts: dict[int | None, int] = {}
    places: list[tuple[int, int]] = []
    for reading in readings:
        counts[reading.rank] = counts.get(reading.rank, 0) + 1
        places.append((counts[reading.rank], len(places)))
    return [readings[place] for _, place in sorted(places)]


def _samples_per_s(reading: _Reading, readout: Readout) -> float:
    """Converts a reading to samples/s. A printed unit wins: tqdm and Keras change theirs with the value."""
    if not 0 < (value := reading.value) < math.inf:
        return 0
    unit = reading.bar_unit or (readout.unit in units.SECONDS and reading.time_unit) or readout.unit
    rate = 1 / (value * units.SECONDS[unit]) if unit in units.SECONDS else value
    # All ranks take the same steps, and `samples_per_step` is global.
    return rate * ((readout.samples_per_step or 1) if readout.counts_steps else readout.ranks)
