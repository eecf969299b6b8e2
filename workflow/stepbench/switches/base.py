"""What a switch is. Planning reads switches, so their modules import torch only inside methods."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from stepbench.errors import Unsupported
from stepbench.hardware import backends
from stepbench.hardware.backend import Backend
from stepbench.records import Evidence
from stepbench.worker.protocol import OperatorTrace

if TYPE_CHECKING:
    import torch

    from stepbench.settings.training import DeviceSettings


@dataclass
class StepOptions:
    """What the switches ask of a step. It is filled in once, so that no timed step calls a switch."""

    around_forward: list[Callable[[str], AbstractContextManager[object]]] = field(default_factory=list)
    """Each takes the device's type."""
    optimizer: dict[str, Any] = field(default_factory=dict)
    """Arguments for torch's optimisers."""
    compiles: bool = False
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


@dataclass
class Observation(OperatorTrace):
    options: StepOptions = field(default_factory=StepOptions)
    """What was asked of the step."""
    sent_as: torch.dtype | None = None
    summed_as: torch.dtype | None = None
    mesh: tuple[int, int] = (1, 1)
    """Under sharding: the replicas, and the ranks that share each."""
    held_share: float = 1


@dataclass(frozen=True)
class Place:
    """What planning knows of where a point will run."""

    backends: list[Backend]
    """Every GPU's, where the machine is another one."""
    is_script: bool
    ranks: int
    accumulation: int

    @property
    def on_gpu(self) -> bool:
        return bool(self.backends[0].vendor)


class BaseSwitch:
    """A built-in switch. Its methods are in the order of their use, and do nothing unless overridden."""

    name: str
    values: Any
    """The setting's type."""
    default: Any
    description: str
    needs_training = True
    """If not, every workload whose ranks stepbench starts has it."""
    added = True
    """At its default it stays out of run ids. False only for the switches of the first release."""
    position = 1000
    """Switches are listed and applied by position, and then by their module's name."""
    starts_slowly = False
    """When it is on, it compiles or tunes for long before the first step."""

    def worth_trying(self, place: Place) -> list[Any]:
        """The values that `search: auto` takes."""
        return []

    def parse(self, given: Any) -> Any:
        """Turns another spelling into one of `values`."""
        return given

    def check(self, value: Any, settings: DeviceSettings) -> None:
        """Raises a ValueError if the other settings rule the value out."""

    def variables(self, value: Any) -> Mapping[str, str]:
        """Those that a rank must be started with."""
        return {}

    def distributions(self, value: Any) -> tuple[str, ...]:
        """Those whose version enters the run id."""
        return ()

    def refusal(self, value: Any, device: torch.device) -> str | None:
        """Why this device cannot do it."""
        return None

    def require(self, value: Any, device: torch.device) -> None:
        if why := self.refusal(value, device):
            raise Unsupported(f"{self.name}: {why}")

    def prepare_process(self, value: Any, device: torch.device) -> None:
        """Before any of the workload is made."""

    def configure_torch(self, value: Any, device: torch.device) -> None:
        """Before the model is made."""

    def apply_to_model(self, value: Any, model: torch.nn.Module, settings: DeviceSettings) -> None:
        """Changes the plain model in place, before it is made parallel."""

    def apply_to_step(self, value: Any, options: StepOptions) -> None:
        pass

    def late_refusal(self, value: Any, error: str, warned: list[str], settings: DeviceSettings) -> str | None:
        """Why it cannot be done, if this error of the first step, after these warnings, is its doing."""
        return None

    def evidence(self, value: Any, settings: DeviceSettings, seen: Observation) -> Evidence | None:
        """From one observed step. None if there is nothing to say, as when it is off."""
        return None

    def process_evidence(self, value: Any, settings: DeviceSettings, device: torch.device) -> Evidence | None:
        """From the state of the process, after the timed window."""
        return None

    def warning(self, value: Any, device: torch.device) -> str | None:
        """What the reader of a timing must be told."""
        return None


def verdict(acted: bool | None, seen: str) -> Evidence:
    return Evidence("nothing_to_act_on" if acted is None else "acted" if acted else "no_effect", seen)


def backend(device: torch.device) -> Backend:
    import torch

    return backends.of_device(torch, device)
