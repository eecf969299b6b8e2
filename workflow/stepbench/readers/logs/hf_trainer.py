"""The Hugging Face Trainer: its console, `trainer_state.json` and `train_results.json`.

Only the progress bar has times. Evaluation draws bars too, with other totals.
"""

import math
import re
from collections.abc import Iterable

from stepbench.readers.logs.bars import BAR, Bar, Draw
from stepbench.readers.logs.fields import COUNT, NUMBER, TRAINER_SUMMARY_COUNTS, count, finite
from stepbench.readers.logs.step_log import Recent, StepLog, set_beside
from stepbench.records import LogStep, TrainingLog

SIGNATURE = re.compile(
    r"""\{'loss': [^{}\n]*'epoch': |train_samples_per_second['"]? *[:=]|"log_history" *:"""
    r"|'eval_runtime': |Total optimization steps = "
)
WITHOUT_A_RATE = "it has no closing summary and too few steps on a progress bar, and an evaluation's is none"
_BAR = re.compile(rf"(?:Train(?:ing)?: +|(?P<title>[a-zA-Z)]: +))?(?<!\d){BAR}")
_FIELD = re.compile(rf"""(?:(?P<quote>['"])|  )(\w+)(?:['"] *: *['"]?| += +)({NUMBER})(?=['",}}]|\s*$)""")
_BATCH = re.compile(rf"Total train batch size \(.*\) = ({COUNT})\s*$")
_SUMMARY = ("train_runtime", "train_samples_per_second", "train_steps_per_second", "global_step")
_MOST_BARS = 64


def read(lines: Iterable[str]) -> TrainingLog:
    log, reader = TrainingLog("hf_trainer", "global"), _Reader()
    for line in lines:
        reader.take(line)
    known = reader.known
    runtime, own_samples = known.get("train_runtime"), known.get("train_samples_per_second")
    total = reader.training_total()
    if total:
        # The summary's rates have 3 decimals.
        implied = own_samples * runtime / total if runtime and own_samples and own_samples >= 0.05 else None
        reader.bars[total].close(log, known.get("batch") or implied)
    else:
        reader.records.close(log)
    if reader.earlier_runs and not any("runs" in note for note in log.notes):
        log.notes.insert(0, f"it holds {reader.earlier_runs + 1} runs, and the last one counts")
    steps = total or known.get("global_step")
    own_steps = steps / runtime if steps and runtime and own_samples else known.get("train_steps_per_second")
    if not log.has_rate and (own_samples or own_steps):
        log.samples_per_s, log.steps_per_s, log.basis = own_samples, own_steps, "its closing summary"
        log.notes.append(f"only its summary has times, and {TRAINER_SUMMARY_COUNTS}")
    set_beside(log, "train_steps_per_second", own_steps, "steps_per_s", TRAINER_SUMMARY_COUNTS)
    log.facts |= {"train_samples_per_second": own_samples} if own_samples else {}
    return log


class _Reader:
    def __init__(self) -> None:
        self.bars: dict[int, Bar] = {}
        """The progress bars, keyed by their total number of steps."""
        self.known: dict[str, float | None] = {}
        self.records = StepLog()
        self.earlier_runs = 0
        self._has_advanced = False
        """Whether a bar has advanced since the last summary."""
        self._titled, self._among_losses = set[int](), set[int]()
        self._evaluations, self._losses = Recent(), Recent()
        self._drawn: Bar | None = None

    def take(self, line: str) -> None:
        for found in _BAR.finditer(line) if "%|" in line else ():
            self._draw(Draw.of(found), bool(found["title"]))
        if found_batch := "Total train" in line and _BATCH.search(line):
            self.known["batch"] = count(found_batch[1])
        is_loss = "{'loss'" in line and self._losses.is_new(line[line.index("{'loss'") :])
        if self.known.get("train_samples_per_second") and (
            is_loss or ("{'loss'" in line and self._has_advanced)
        ):
            self._forget_the_finished_run()
        if "Saving model checkpoint" in line:
            self._pause(line.partition("Saving model")[2])
        self._has_advanced &= "train_runtime" not in line
        for quote, name, text in _FIELD.findall(line):
            if name in ("loss", "learning_rate", *_SUMMARY) or name.endswith("_runtime"):
                self.known[name] = finite(text)
            if name == "loss" and quote == "'":
                self.known.pop("learning_rate", None)
            elif name == "step" and "loss" in self.known:  # a record of trainer_state.json
                self.records.add(
                    LogStep(int(float(text)), None, self.known.pop("loss"), self.known.get("learning_rate"))
                )
            elif name.endswith("_steps_per_second") and not name.startswith("train"):
                self._pause(line[line.find("{") :])
                self._evaluated(
                    self.known.pop(name.replace("steps_per_second", "runtime"), None), float(text)
                )
        if self._drawn and is_loss and "loss" in self.known:
            self._drawn.note(self.known.pop("loss"), self.known.get("learning_rate"))

    def training_total(self) -> int | None:
        """Finds training's bar: the one that fits the summary, else the longest that is no other work's."""
        totals = [
            total for total in self.bars if not any(abs(total - n) <= by for n, by in self._evaluations)
        ]
        if self.known.get("train_samples_per_second"):
            totals = list(filter(self._fits_the_summary, totals))
        else:
            running = {total for total in totals if self.bars[total].last.done < total}
            totals = list((running | self._among_losses.intersection(totals)) - self._titled)
        return max(totals, key=lambda total: self.bars[total].last.elapsed_s, default=None)

    def _fits_the_summary(self, total: int) -> bool:
        runtime, rate = (self.known.get(name) or 0 for name in ("train_runtime", "train_steps_per_second"))
        has_its_steps = math.isclose(total, runtime * rate, rel_tol=0.002, abs_tol=0.0005 * runtime)
        return has_its_steps or math.isclose(
            self.bars[total].last.elapsed_s, runtime, rel_tol=0.01, abs_tol=2
        )

    def _forget_the_finished_run(self) -> None:
        if (total := self.training_total()) and self.bars[total].last.done == total:
            del self.bars[total]
        self.earlier_runs += 1
        self.known = {"batch": self.known.get("batch")}

    def _pause(self, sign: object) -> None:
        for bar in self.bars.values():
            bar.step_log.pause(sign)

    def _draw(self, draw: Draw, has_title: bool) -> None:
        if draw.total not in self.bars and len(self.bars) >= _MOST_BARS:
            del self.bars[min(self.bars, key=lambda total: self.bars[total].last.elapsed_s)]
        self._drawn = self.bars[draw.total] = bar = self.bars.get(draw.total) or Bar()
        before = bar.last
        bar.draw(draw)
        self._has_advanced |= bar.last != before and draw.done < draw.total
        self._among_losses |= {draw.total} if self._losses else set()
        (self._titled.add if has_title else self._titled.discard)(draw.total)

    def _evaluated(self, runtime: float | None, steps_per_s: float) -> None:
        """Notes the total of an evaluation's bar, and how far the rounded rate may put it off."""
        if runtime and math.isfinite(steps_per_s):
            doubt = round(0.0005 * runtime * max(1, steps_per_s))
            self._evaluations[round(runtime * steps_per_s), doubt] = True
