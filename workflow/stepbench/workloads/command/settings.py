import re
from collections.abc import Collection
from typing import TYPE_CHECKING, ClassVar, Literal

from pydantic import field_validator

from stepbench.readers.logs import ANY_FORMAT, FORMATS
from stepbench.records import Script, Values
from stepbench.settings.base import LATER_NAMES, Count, CountOrZero, Positive, setting
from stepbench.workloads.programs import ProgramSettings

_LATER = ("metric_unit", "metric_scope", "samples_per_step", "devices")
"""The first release left these names to the user, whose they stay wherever a placeholder uses one."""

if TYPE_CHECKING:
    LogFormat = str
else:
    LogFormat = Literal[tuple(FORMATS)]


class Settings(ProgramSettings):
    alternatives: ClassVar[tuple[tuple[str, ...], ...]] = (("metric", "log_format"),)

    metric: str | None = setting("work", None, "a regular expression whose one group is the reading")
    metric_unit: Literal["samples/s", "steps/s", "s", "ms"] = setting(
        "work", "samples/s", "a rate, or the time of one step", added=True
    )
    samples_per_step: Positive | None = setting(
        "work", None, "over all ranks; it turns steps into samples", added=True
    )
    metric_scope: Literal["global", "rank"] = setting(
        "work", "global", "`rank` where each of `devices` ranks prints its own rate", added=True
    )
    devices: Count | None = setting("work", None, "the ranks that the command starts", added=True)
    warmup_steps: CountOrZero = setting("work", 0, "matches to leave out")
    log_format: LogFormat | None = setting(
        "work", None, "without `metric`; else told from the output", added=True
    )
    log_ranks: Count | None = setting("work", None, "for a log that counts one rank's samples", added=True)
    log_batch: Count | None = setting(
        "work", None, "samples per step, for a log that counts steps", added=True
    )

    @classmethod
    def _yielding(cls) -> Collection[str]:
        return *_LATER, *LATER_NAMES

    @classmethod
    def _shared(cls, ours: Values) -> Collection[str]:
        counts_ranks = str(ours.get("metric_scope")).lower() == "rank"
        counts_steps = str(ours.get("metric_unit", "samples/s")).lower() != "samples/s"
        return ["devices"] * counts_ranks + ["samples_per_step"] * counts_steps

    @field_validator("metric")
    @classmethod
    def _one_group(cls, metric: str | None) -> str | None:
        if metric is None:
            return None
        try:
            groups = re.compile(metric).groups
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}") from None
        if groups != 1:
            raise ValueError(f"needs one group around the number, as in 'ips: ([0-9.]+)', and has {groups}")
        return metric

    def _check(self, used: set[str]) -> None:
        super()._check(used)
        if self.log_format == "transformer_engine" and not self.log_batch:
            raise ValueError(f"a {self.log_format} log counts steps; give `log_batch`, the samples in one")
        if self.metric and (self.log_ranks or self.log_batch):
            raise ValueError("`log_ranks` and `log_batch` belong to `log_format`, and not to `metric`")
        if not self.metric and self.warmup_steps and "warmup_steps" not in used:
            raise ValueError("`warmup_steps` belongs to `metric`; a log reader finds the warm-up itself")
        if not self.metric and (names := self.model_fields_set.intersection(_LATER[:3])):
            raise ValueError(f"`{min(names)}` belongs to `metric`; a log takes `log_ranks` and `log_batch`")
        if self.metric_scope == "rank" and not self.devices:
            raise ValueError("`metric_scope: rank` needs `devices`, the number of ranks that print a rate")

    def script(self) -> Script:
        metric, given = self.metric or "", self.model_fields_set
        # A progress bar counts steps.
        implied = "steps/s" if self.samples_per_step and "it/s" in metric else None
        return Script(
            self._argv(),
            metric,
            self.warmup_steps,
            None if metric else self.log_format or ANY_FORMAT,
            self.log_ranks,
            self.log_batch,
            unit=self.metric_unit if "metric_unit" in given else implied,
            scope=self.metric_scope if "metric_scope" in given else None,
            samples_per_step=self.samples_per_step,
            ranks=(self.metric_scope == "rank" and self.devices) or 1,
            taken=[name for name, value in self._own.items() if value in type(self).choices(name)],
        )
