"""MLPerf's mllog. Training lies between `block_start` and `block_stop`, and all counts are global."""

import json
import re
from collections.abc import Iterable
from typing import Any

from stepbench.readers.logs.fields import finite
from stepbench.readers.logs.step_log import Recent, StepLog, set_beside
from stepbench.records import LogStep, TrainingLog

SIGNATURE = re.compile(r":::MLLOG (?=\{)")
WITHOUT_A_RATE = "it has no block with both its times and its `samples_count` or `step`"
_SAME_EVENT_MS = 1000
"""Ranks print one event within this time."""
_SETTINGS = ("global_batch_size", "max_sequence_length", "overall_throughput")


def read(lines: Iterable[str]) -> TrainingLog:
    log = TrainingLog("mllog", "global", basis="its blocks, after the first")
    blocks = _Blocks()
    seen = Recent()
    for line in lines:
        if ":::MLLOG {" not in line:
            continue
        try:
            event = json.JSONDecoder().raw_decode(line.rpartition(":::MLLOG ")[2])[0]
        except json.JSONDecodeError:
            continue
        key, time_ms, about = event.get("key"), event.get("time_ms"), event.get("metadata") or {}
        if key in _SETTINGS:
            blocks.settings[key] = finite(event["value"])
        elif time_ms and key in ("run_start", "block_start", "block_stop", "eval_start", "eval_stop"):
            sign = key, about.get("samples_count"), about.get("step")
            if abs(time_ms - seen.get(sign, 0)) > _SAME_EVENT_MS and seen.is_new((sign, time_ms)):
                seen[sign] = time_ms
                blocks.take(key, time_ms, about)
    batch, length, overall = map(blocks.settings.get, _SETTINGS)
    blocks.step_log.close(log, batch and length and batch * length)
    if not log.has_rate and len(log.steps) == 1 and (step_ms := log.steps[0].step_ms):
        log.steps_per_s = 1000 / step_ms
        log.samples_per_s = 1000 * (batch or 1) / step_ms
        log.basis = "its one block"
        log.notes.append("its only block holds the start-up too")
    log.steps_per_s = log.steps_per_s if batch else None
    set_beside(log, "overall_throughput", overall, "samples_per_s", "that counts evaluation and start-up")
    return log


class _Blocks:
    def __init__(self) -> None:
        self.step_log = StepLog()
        self.settings: dict[str, float | None] = {}
        self._start: tuple[float, dict[str, Any]] | None = None
        self._evaluating: float | None = None
        self._done = self._aside_ms = 0.0

    def take(self, key: str, time_ms: float, about: dict[str, Any]) -> None:
        if key == "run_start":
            self.step_log.restart()
        elif key == "block_start":
            self._start, self._evaluating, self._aside_ms = (time_ms, about), None, 0
        elif key == "eval_start":
            self._evaluating = time_ms
        elif key == "eval_stop" and self._evaluating:
            self._aside_ms, self._evaluating = self._aside_ms + time_ms - self._evaluating, None
        elif key == "block_stop" and self._start:
            (began_ms, at_first), self._start = self._start, None
            # Without the batch, a sample stands in for a step.
            if (steps := _steps(at_first, about, batch := self.settings.get("global_batch_size"))) > 0:
                self._done += steps
                step_ms = ((self._evaluating or time_ms) - began_ms - self._aside_ms) / steps
                self.step_log.add(LogStep(round(self._done), step_ms=step_ms), batch or 1, done=self._done)


def _steps(start: dict[str, Any], stop: dict[str, Any], batch: float | None) -> float:
    """Counts a block's steps. `samples_count` is cumulative in some logs, and the block's size in others."""
    if batch and "step" in start and "step" in stop:
        return stop["step"] - start["step"]
    if "samples_count" not in start or "samples_count" not in stop:
        return 0
    return (stop["samples_count"] - start["samples_count"] or stop["samples_count"]) / (batch or 1)
