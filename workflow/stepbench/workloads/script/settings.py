import re
from collections.abc import Collection
from itertools import takewhile
from pathlib import PurePath
from typing import Annotated, Literal

from pydantic import Field

from stepbench.records import Attachment, Script
from stepbench.settings.base import Count, Positive, StepRange, setting
from stepbench.settings.training import past_the_first_replay, usual_probed_steps, usual_profiled_steps
from stepbench.switches.attention import Attention
from stepbench.switches.compile import Compile
from stepbench.switches.precision import Autocast
from stepbench.workloads.programs import ProgramSettings

OUTSIDE = ("precision", "compile", "fused_optimizer", "attention", "loader_workers")


class Settings(ProgramSettings):
    warmup_steps: Count = setting("work", 5, "untimed steps")
    steps: Count | Literal["auto"] = setting("work", 20, "timed steps; `auto` takes enough for a few seconds")
    samples_per_step: Positive | None = setting(
        "work", None, "over all ranks, in place of the count that is inferred"
    )
    seed: int = setting("work", 0, "for a script that does not seed itself")
    precision: Autocast | None = setting("switch", None, "autocast around the model's call")
    compile: Compile.values = setting("switch", False, Compile.description)
    fused_optimizer: bool = setting(
        "switch", False, "forces `fused=True` on torch's Adam, AdamW, SGD and Adagrad"
    )
    attention: Attention.values = setting("switch", "auto", Attention.description)
    loader_workers: Annotated[int, Field(ge=0, le=256)] | None = setting(
        "switch", None, "forces `num_workers` on its DataLoaders", added=True
    )
    profile_steps: StepRange | None = setting(
        "control", None, "`[a, b]` records from the end of step a to the end of step b"
    )
    parity_steps: Count | Literal["auto"] = setting(
        "control", "auto", "steps that parity follows; `auto` is the run's, up to 64"
    )
    startup_timeout: Annotated[float, Field(gt=0)] = setting(
        "control", 300.0, "seconds within which training must begin"
    )

    @classmethod
    def _yielding(cls) -> Collection[str]:
        return cls.model_fields.keys() - {"command", "env"}

    def _check(self, used: set[str]) -> None:
        super()._check(used)
        program, *rest = self._argv()
        options = takewhile(lambda word: re.fullmatch(r"-[bBdEiIOPqsSuv]+", word), rest)
        if PurePath(program).name.startswith("python") and (
            flags := [each for each in options if re.search("[EIS]", each)]
        ):
            raise ValueError(
                f"command: with `{flags[0]}` Python loads no hook, so no optimiser step would be seen; leave "
                "it out"
            )
        if self.profile_steps and not self.profile_steps[0]:
            raise ValueError("profile_steps: a script's first step cannot be recorded; start at 1 or later")

    def script(self) -> Script:
        theirs = [*(self.model_extra or ()), *self._own, "command"]
        attachment = Attachment(
            self.warmup_steps,
            self.steps,
            self.seed,
            self.samples_per_step,
            self.memory_limit,
            self.startup_timeout,
            {name: getattr(self, name) for name in OUTSIDE},
            [name for name in theirs if self.role_of(name) == "switch"],
        )
        return Script(self._argv(), "", 0, attachment=attachment)

    def profiled_steps(self) -> tuple[int, int]:
        return self.profile_steps or usual_profiled_steps(self.warmup_steps, self.steps)

    def probed_steps(self) -> int:
        """No more than a run takes, since the script may have no more."""
        given = self.parity_steps
        steps = usual_probed_steps(self.warmup_steps, self.steps) if given == "auto" else given
        return past_the_first_replay(steps, self.compile)
