import re
import shutil
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import (
    ConfigDict,
    Field,
    ModelWrapValidatorHandler,
    PrivateAttr,
    field_validator,
    model_validator,
)

from stepbench.errors import InputError, suggest
from stepbench.records import RUN_DIR, Script, Values
from stepbench.settings import Count, CountOrZero, Positive, TaskSettings, Text, setting

# `{{name}}` is a literal `{name}`. A shell's `${name}` and other braces, as in JSON, are left alone.
_PLACEHOLDER = re.compile(r"\{(\{[^\W\d][\w-]*\})\}|(?<!\$)\{([^\W\d][\w-]*)\}")

_LATER = ("metric_unit", "metric_scope", "samples_per_step", "devices")
"""The first release left these names to the user, whose they stay wherever a placeholder uses one."""

LogFormat = Literal["dit", "paddlespeech", "onnxruntime", "dllogger", "nvidia_bert", "transformer_engine"]


class Settings(TaskSettings):
    """Any further setting fills the `{name}` placeholders of `command` and `env`."""

    model_config = ConfigDict(extra="allow")
    alternatives: ClassVar[tuple[tuple[str, ...], ...]] = (("metric", "log_format"),)

    command: list[Text] = Field(
        min_length=1, description="the program and its arguments", json_schema_extra={"role": "work"}
    )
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
    log_format: LogFormat | None = setting("work", None, "a log reader, in place of `metric`", added=True)
    log_ranks: Count | None = setting("work", None, "for a log that counts one rank's samples", added=True)
    log_batch: Count | None = setting(
        "work", None, "samples per step, for a log that counts steps", added=True
    )

    _own: Values = PrivateAttr(default_factory=dict)

    @model_validator(mode="wrap")
    @classmethod
    def _keep_own_settings(cls, given: Any, validated: ModelWrapValidatorHandler[Self]) -> Self:
        """As they were typed, which is how they reach the command and its id. A count also serves us."""
        if not isinstance(given, dict):
            return validated(given)
        command, env = given.get("command"), given.get("env")
        texts = [
            *(command if isinstance(command, list) else []),
            *(env.values() if isinstance(env, dict) else []),
        ]
        own = {name: given[name] for name in _LATER if name in given and name in _placeholders(texts)}
        ours = {name: value for name, value in given.items() if name not in own}
        shared = {
            "devices": str(ours.get("metric_scope")).lower() == "rank",
            "samples_per_step": str(ours.get("metric_unit", "samples/s")).lower() != "samples/s",
        }
        settings = validated(ours | {name: own[name] for name in own if shared.get(name)})
        settings._own = own
        settings._check()
        return settings

    @field_validator("command", mode="before")
    @classmethod
    def _no_shell(cls, command: Any) -> Any:
        if isinstance(command, str):
            raise ValueError("no shell reads it, so write a list: [python, train.py, --lr, 0.1]")
        if isinstance(command, list) and any(isinstance(argument, dict) for argument in command):
            raise ValueError('put a placeholder in quotes, as in "{workers}"')
        return command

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

    def _check(self) -> None:
        values, used = self._fillings(), _placeholders([*self.command, *self.env.values()])
        for name in sorted(set(self.model_extra or ()) - used):
            hint = suggest(name, [*type(self).model_fields, *used])
            raise ValueError(f"unknown setting '{name}', which no {{{name}}} in the command uses; {hint}")
        for name in sorted(used):
            if name not in values:
                raise ValueError(
                    f"{{{name}}} names no setting; add one, or write {{{{{name}}}}} for the text"
                )
            if not isinstance(values[name], str | int | float):
                raise ValueError(f"'{name}' fills a placeholder, so it must be a single value")
        if len(self.hosts) > 1:
            raise ValueError(
                "hosts: a command runs on one host; make `hosts` a matrix axis to compare several"
            )
        if not self.metric and not self.log_format:
            raise ValueError("needs `metric` or `log_format`, to read its figure")
        if self.log_format == "transformer_engine" and not self.log_batch:
            raise ValueError(f"a {self.log_format} log counts steps; give `log_batch`, the samples in one")
        if self.metric and (self.log_ranks or self.log_batch):
            raise ValueError("`log_ranks` and `log_batch` belong to `log_format`")
        if self.log_format and self.warmup_steps and "warmup_steps" not in used:
            raise ValueError("`warmup_steps` belongs to `metric`; a log reader finds the warm-up itself")
        if self.log_format and (names := self.model_fields_set.intersection(_LATER[:3])):
            raise ValueError(f"`{min(names)}` belongs to `metric`; a log takes `log_ranks` and `log_batch`")
        if self.metric_scope == "rank" and not self.devices:
            raise ValueError("`metric_scope: rank` needs `devices`, the number of ranks that print a rate")

    def values(self) -> Values:
        return super().values() | self._own

    def identity(self) -> Values:
        return super().identity() | self._own

    def environment(self) -> dict[str, str]:
        return {name: self._filled(value) for name, value in self.env.items()}

    def script(self) -> Script:
        argv = [self._filled(argument) for argument in self.command]
        metric, given = self.metric or "", self.model_fields_set
        # A progress bar counts steps.
        implied = "steps/s" if self.samples_per_step and "it/s" in metric else None
        return Script(
            argv,
            metric,
            self.warmup_steps,
            self.log_format,
            self.log_ranks,
            self.log_batch,
            unit=self.metric_unit if "metric_unit" in given else implied,
            scope=self.metric_scope if "metric_scope" in given else None,
            samples_per_step=self.samples_per_step,
            ranks=(self.metric_scope == "rank" and self.devices) or 1,
            taken=[name for name, value in self._own.items() if value in type(self).choices(name)],
        )

    def files(self, folder: Path) -> list[Path]:
        named = [
            candidate
            for argument in self.script().argv
            for candidate in (argument, argument.partition("=")[2])
            if candidate.endswith((".py", ".sh")) and len(candidate) < 256
        ]
        program = self.script().argv[0]
        if not (folder / program).is_file() and program in named and not shutil.which(program):
            raise InputError(f"command: there is no {program} in {folder}")
        return [folder / name for name in named if (folder / name).is_file()]

    def _filled(self, text: str) -> str:
        return _PLACEHOLDER.sub(lambda match: match[1] or str(self._fillings()[match[2]]), text)

    def _fillings(self) -> Values:
        return {"run_dir": RUN_DIR} | self.values()


def _placeholders(texts: list[Any]) -> set[str]:
    return {match[2] for text in texts for match in _PLACEHOLDER.finditer(str(text)) if match[2]}
