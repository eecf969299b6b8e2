import re
from collections.abc import Collection
from itertools import takewhile
from pathlib import PurePath
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from stepbench import switches
from stepbench.records import LARGEST_BATCH, ChoreKind, Values
from stepbench.settings.base import Count, NonNegative, Positive, StepRange, setting
from stepbench.settings.spec import spec
from stepbench.settings.switch_fields import with_switches
from stepbench.settings.training import past_the_first_replay, usual_probed_steps, usual_profiled_steps
from stepbench.switches.base import BaseSwitch, Place
from stepbench.workloads.command_line import CommandLineSettings, CommandLineSpec


class _Window(CommandLineSettings):
    warmup_steps: Count = setting("work", 5, "untimed steps")
    steps: Count | Literal["auto"] = setting(
        "work", "auto", "timed steps; `auto` takes a few seconds' worth, and also finds recurring work"
    )
    look_ahead: NonNegative = setting(
        "work", 30, "seconds for which the first run is fast-forwarded, under `steps: auto`"
    )
    samples_per_step: Positive | None = setting(
        "work", None, "samples in one step over all ranks, in place of the inferred count"
    )
    seed: int = setting("work", 0, "for a script that does not seed itself")


if TYPE_CHECKING:
    _WithSwitches = _Window
else:
    _WithSwitches = with_switches(_Window, switches.of_scripts())


class Settings(_WithSwitches):
    profile_steps: StepRange | None = setting(
        "control", None, "`[a, b]` records from the end of step a to the end of step b"
    )
    parity_steps: Count | Literal["auto"] = setting(
        "control", "auto", "steps that parity compares; `auto` is 25, or a fixed run's length up to 64"
    )
    parity_map: dict[str, str] = setting(
        "control",
        {},
        "maps this model's layers to the baseline's, as in `qkv: q, k, v`",
        shared=False,
    )
    leave_out: list[ChoreKind] = setting("control", [], "recurring work, such as `evaluation`, not to count")
    unit: Literal["auto", "samples", "tokens", "steps"] = setting("control", "auto", "what a speed-up counts")
    total_steps: Count | None = setting(
        "control", None, "the length of the real run, where the script does not show it"
    )
    startup_timeout: Annotated[float, Field(gt=0)] = setting(
        "control", 300.0, "seconds to wait for the first step, or for a script that hangs later"
    )


@spec.register(Settings)
class ScriptSpec(CommandLineSpec):
    base = Settings
    revision = 2

    @classmethod
    def follows(cls, name: str, value: Any) -> bool:
        """Shares no setting with a script, which would then get it both from its argument and from us."""
        return False

    def check(self, used: set[str]) -> None:
        super().check(used)
        program, *rest = self.argv()
        options = takewhile(lambda word: re.fullmatch(r"-[bBdEiIOPqsSuv]+", word), rest)
        flags = [each for each in options if re.search("[EIS]", each)]
        if flags and PurePath(program).name.startswith("python"):
            raise ValueError(
                f"command: with `{flags[0]}` Python loads no hook, so no optimiser step would be seen; leave "
                "it out"
            )
        if self.ours.profile_steps and not self.ours.profile_steps[0]:
            raise ValueError("profile_steps: a script's first step cannot be recorded; start at 1 or later")

    def offered_switches(self) -> Collection[BaseSwitch]:
        return switches.of_scripts()

    def worth_trying(self, name: str, place: Place) -> list[Any]:
        rare = [switch.name for switch in self.offered_switches() if switch.suits_few_scripts]
        return [] if name in rare and name not in self.own_names() else super().worth_trying(name, place)

    def wants_the_largest_batch(self) -> bool:
        return self.settings.model_extra.get("batch") == "max"

    def _fillings(self) -> Values:
        return super()._fillings() | ({"batch": LARGEST_BATCH} if self.wants_the_largest_batch() else {})

    def profiled_steps(self) -> tuple[int, int]:
        return self.ours.profile_steps or usual_profiled_steps(self.ours.warmup_steps, self.ours.steps)

    def probed_steps(self) -> int:
        """Gives how many steps parity follows. `auto` stays within a run's: the script may have no more."""
        ours, given = self.ours, self.ours.parity_steps
        steps = usual_probed_steps(ours.warmup_steps, ours.steps) if given == "auto" else given
        return past_the_first_replay(steps, ours.compile)
