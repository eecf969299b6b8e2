from typing import TYPE_CHECKING, Literal

from pydantic import field_validator

from stepbench.readers.logs import ANY_FORMAT, FORMATS
from stepbench.readers.metric import check_pattern
from stepbench.records import Readout
from stepbench.settings.base import Count, CountOrZero, Positive, choices, setting
from stepbench.settings.spec import spec
from stepbench.workloads.command_line import CommandLineSettings, CommandLineSpec

if TYPE_CHECKING:
    LogFormat = str
else:
    LogFormat = Literal[tuple(FORMATS)]


class Settings(CommandLineSettings):
    metric: str | None = setting("work", None, "a regular expression whose one group is the reading")
    metric_unit: Literal["samples/s", "steps/s", "s", "ms"] = setting(
        "work", "samples/s", "a rate, or the time of one step", shared=False
    )
    samples_per_step: Positive | None = setting(
        "work", None, "samples in one step over all ranks, to turn steps into samples"
    )
    metric_scope: Literal["global", "rank"] = setting(
        "work", "global", "`rank` where each of `devices` ranks prints its own rate", shared=False
    )
    devices: Count | None = setting("work", None, "the ranks that the command starts")
    warmup_steps: CountOrZero = setting("work", 0, "readings to leave out at the start")
    log_format: LogFormat | None = setting(
        "work", None, "the log's format, if there is no `metric`; detected by default"
    )
    log_ranks: Count | None = setting(
        "work", None, "the number of ranks, for a log that counts one rank's samples"
    )
    log_batch: Count | None = setting("work", None, "samples per step, for a log that counts steps")

    @field_validator("metric")
    @classmethod
    def _one_group(cls, metric: str | None) -> str | None:
        if metric is not None:
            check_pattern(metric)
        return metric


@spec.register(Settings)
class CommandSpec(CommandLineSpec):
    base = Settings
    alternatives = (("metric", "log_format"),)

    def check(self, used: set[str]) -> None:
        super().check(used)
        ours, given = self.ours, self.settings.model_fields_set - used
        if ours.log_format == "transformer_engine" and not ours.log_batch:
            raise ValueError(f"a {ours.log_format} log counts steps; give `log_batch`, the samples in one")
        if ours.metric and (ours.log_ranks or ours.log_batch):
            raise ValueError("`log_ranks` and `log_batch` belong to `log_format`, and not to `metric`")
        if not ours.metric and ours.warmup_steps and "warmup_steps" in given:
            raise ValueError("`warmup_steps` belongs to `metric`; a log reader finds the warm-up itself")
        if not ours.metric and (names := given & {"metric_unit", "metric_scope", "samples_per_step"}):
            raise ValueError(f"`{min(names)}` belongs to `metric`; a log takes `log_ranks` and `log_batch`")
        if ours.metric_scope == "rank" and not ours.devices:
            raise ValueError("`metric_scope: rank` needs `devices`, the number of ranks that print a rate")

    def readout(self) -> Readout:
        ours, given = self.ours, self.settings.model_fields_set
        metric = ours.metric or ""
        # A progress bar counts steps.
        implied_unit = "steps/s" if ours.samples_per_step and "it/s" in metric else None
        taken = [name for name in self.settings._shadowed if name not in given]
        return Readout(
            metric,
            ours.warmup_steps,
            None if metric else ours.log_format or ANY_FORMAT,
            ours.log_ranks,
            ours.log_batch,
            unit=ours.metric_unit if "metric_unit" in given else implied_unit,
            scope=ours.metric_scope if "metric_scope" in given else None,
            samples_per_step=ours.samples_per_step,
            ranks=ours.devices if ours.metric_scope == "rank" else 1,
            taken=[name for name in taken if getattr(self.settings, name) in choices(Settings, name)],
        )
