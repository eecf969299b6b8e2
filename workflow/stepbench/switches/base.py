"""What a switch is.

Planning reads switches without torch, and a script's own Python runs them. So their modules import only the
standard library at the top, import torch inside their methods, and are written for Python 3.9.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, NoReturn, Protocol

from stepbench import backends
from stepbench.backends.base import Backend
from stepbench.errors import Unsupported
from stepbench.switches.trace import Evidence, OperatorTrace

if TYPE_CHECKING:
    import torch

Run = Callable[..., Any]
LEAST_PROMISE = 0.02
"""`stepbench tune` leaves out a switch that can act on a smaller share of the run."""


class Numbers(NamedTuple):
    """Describes the numbers that a switch takes, with pydantic's names for their bounds."""

    kind: type
    ge: float | None = None
    gt: float | None = None
    le: float | None = None


@dataclass(frozen=True)
class Setup:
    """Holds what a switch may know of its point."""

    settings: Mapping[str, Any]
    """Has stepbench's settings, by name. For a script it has only the switches."""
    switches: list[tuple[BaseSwitch, Any]]
    """Lists the switches that stepbench applies, each with its value."""
    ranks: int = 1
    shapes_vary: bool = False
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """Has the workload's own default for each switch."""


@dataclass(frozen=True)
class Place:
    """Holds what planning knows of where a point will run."""

    backends: list[Backend]
    """Has the back end of this machine, or that of every GPU if the machine is another one."""
    threads: int
    ranks: int
    accumulation: int

    @property
    def on_gpu(self) -> bool:
        return bool(self.backends[0].vendor)


@dataclass(frozen=True)
class ScriptFacts:
    """Holds what a first look at a script has shown."""

    shares: Mapping[str, float]
    """Divides its run among phases and chores, by their names in `stepbench profile`."""
    operators: list[str]
    precision: str | None
    on_gpu: bool
    has_loader: bool
    loader_workers: int

    def share(self, *kinds: str) -> float:
        return sum(self.shares.get(kind, 0) for kind in kinds)

    @property
    def model_share(self) -> float:
        """A GPU's work shows wherever the host waits for it, so there only the wait for data is left out."""
        return 1 - self.share("data", "waiting") if self.on_gpu else self.share("forward", "backward")

    def ran(self, pattern: str) -> bool:
        """Says whether such an operator may have run. A short script ends before its operators are seen."""
        return not self.operators or any(re.match(pattern, name) for name in self.operators)


@dataclass
class StepOptions:
    """Collects what the switches ask of our trainer's step, once, so that no timed step calls a switch."""

    around_forward: list[Callable[[str], AbstractContextManager[object]]] = field(default_factory=list)
    """Each takes the device's type, and gives a context in which the forward pass runs."""
    optimizer: dict[str, Any] = field(default_factory=dict)
    """Holds arguments for torch's optimisers."""
    replays_graphs: bool = False
    averages_every_micro_batch: bool = False
    wire_type: torch.dtype | None = None
    sum_type: torch.dtype | None = None
    scales_loss: bool = False
    initial_loss_scale: float = 1.0
    static_loss_scale: float | None = None
    sharding: str = "none"
    replicas: int | None = None
    gather_type: torch.dtype | None = None


class ScriptHooks(Protocol):
    """Offers the places at which a switch can change a script."""

    def wrap(self, owner: object, name: str, make: Callable[[Run], Run]) -> None:
        """Replaces a function or method of torch with what `make` returns for the original."""

    def around_model_calls(self, make: Callable[[object, Run], Run]) -> None:
        """For each outermost call of a model, runs what `make` returns for that model and its call."""

    def will_compile(self) -> None:
        """Must be called before the switch compiles anything, so that our hooks stay out of the graphs."""

    def refuse(self, reason: str) -> NoReturn:
        """Ends the run as `unsupported`. An exception would reach the script's own `except`."""


class Edit(NamedTuple):
    """Gives the lines that make a switch permanent in a script."""

    place: str
    """Says where they go, as in "after the imports"."""
    lines: list[str]
    for_a_trainer: str = ""
    """Does the same in the `TrainingArguments` of Hugging Face."""


class BaseSwitch:
    """A setting that stepbench applies itself, and that should change the speed and not the mathematics.

    Its methods are in the order of their use, and do nothing unless they are overridden. Our trainer calls
    them with every value, the default included. In a script, only `evidence`, `own_use` and `warning` get the
    default, and `refusal` comes after the first step, which shows the script's device.
    """

    name: str
    description: str
    choices: tuple[Any, ...] = ()
    """Lists the values that it takes: texts, True, False or None."""
    numbers: Numbers | None = None
    default: Any
    scope: Literal["training", "ranks", "scripts"] = "training"
    """Says who has it: our trainer, every workload whose ranks we start, or scripts alone."""
    position = 1000
    """Switches are listed and applied by position, and then by their module's name."""
    starts_slowly = False
    """When it is on, it compiles or tunes for long before the first step."""
    coarsens_rounding = False
    """Parity's fp32 twin, which measures rounding error, then runs with the default."""
    suits_few_scripts = False
    """For a script, `search: auto` leaves it out. `stepbench tune` takes it where it has `promise`."""

    # Planning

    def worth_trying(self, place: Place) -> list[Any]:
        """Gives the values that `search: auto` takes."""
        return []

    def promise(self, seen: ScriptFacts) -> float:
        """Gives the share of a script's run that it might save. `stepbench tune` tries the largest first."""
        return 0

    def parse(self, given: Any) -> Any:
        """Turns another spelling into one of its values."""
        return given

    def check(self, value: Any, setup: Setup) -> None:
        """Raises a ValueError if our trainer's other settings rule the value out."""

    def variables(self, value: Any) -> Mapping[str, str]:
        """Gives the environment variables that our own ranks must be started with."""
        return {}

    def distributions(self, value: Any) -> tuple[str, ...]:
        """Names the packages whose version enters the run id."""
        return ()

    # Its form for our trainer

    def prepare_process(self, value: Any, device: torch.device) -> None:
        """Acts before any of the workload is made."""

    def configure_torch(self, value: Any, device: torch.device) -> None:
        """Sets torch's flags, before the model is made."""

    def apply_to_model(self, value: Any, model: torch.nn.Module, setup: Setup) -> None:
        """Changes the plain model in place, before it is made parallel."""

    def apply_to_step(self, value: Any, options: StepOptions) -> None:
        """Asks for a change to each step."""

    # Its form for a script. Scripts get the setting if `attach` is overridden.

    @property
    def has_script_form(self) -> bool:
        return type(self).attach is not BaseSwitch.attach

    def for_scripts(self) -> BaseSwitch:
        """Gives the switch as scripts have it, where its values, default or description differ there."""
        return self

    def attach(self, value: Any, script: ScriptHooks) -> None:
        """Acts as soon as the script has imported torch. It is not called with the default."""

    def check_first_step(self, value: Any, has_loss_scale: bool) -> None:
        """Raises Unsupported if the script's first step shows that the value cannot work."""

    def edit(self, value: Any, device_type: str) -> Edit | None:
        """Gives the lines that a search shows, where it recommends this value for a script."""
        return None

    # Both forms

    def refusal(self, value: Any, device: torch.device) -> str | None:
        """Says why this device cannot do it."""
        return None

    def require(self, value: Any, device: torch.device) -> None:
        if why := self.refusal(value, device):
            raise Unsupported(f"{self.name}: {why}")

    def late_refusal(self, value: Any, error: str, warned: list[str]) -> str | None:
        """Says why it cannot be done, if it caused this error of the first step, after these warnings."""
        return None

    def evidence(self, value: Any, setup: Setup, trace: OperatorTrace) -> Evidence | None:
        """Says whether it acted, from one step after the timed window. None means nothing to say.

        `acted` is overruled where the baseline saw the same. A switch whose default is not False should
        therefore also say what it sees at its default, as `in_effect`.
        """
        return None

    def own_use(self, value: Any, setup: Setup, trace: OperatorTrace) -> Evidence | None:
        """Where it is off, says whether the user's code has its effect all the same."""
        found = self.evidence(True, setup, trace) if value is False else None
        return Evidence("in_effect", found.seen) if found and found.state == "acted" else None

    def warning(self, value: Any, trace: OperatorTrace) -> str | None:
        """Gives what the reader of a timing must be told."""
        return None


def backend(device: torch.device) -> Backend:
    import torch

    return backends.of_device(torch, device)
