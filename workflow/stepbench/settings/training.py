"""The settings of workloads whose ranks stepbench starts, and of those that it trains."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import Field

from stepbench import backends, switches
from stepbench.settings.base import Count, CountOrZero, Fraction, NonNegative, Positive, StepRange, setting
from stepbench.settings.spec import Spec, TaskSettings, spec
from stepbench.settings.switch_fields import with_switches
from stepbench.switches.base import BaseSwitch, Place, Setup
from stepbench.switches.compile import FIRST_REPLAY, WITH_CUDA_GRAPHS
from stepbench.switches.loader_workers import LoaderWorkers

Optimizer = Literal["adamw", "adam", "lamb", "sgd"]
LrSchedule = Literal["none", "constant", "linear", "cosine", "poly", "inverse_sqrt"]
if TYPE_CHECKING:
    Device = str
    StepCount = int  # as a rank gets it
else:
    StepCount = Count | Literal["auto"]
    Device = Literal[("auto", *(backend.device_type for backend in backends.every()))]


class _Placement(TaskSettings):
    device: Device = setting("work", "auto", "`cuda` also means ROCm")
    devices: Annotated[int, Field(ge=1, le=256)] = setting("shape", 1, "ranks on each node")
    nodes: Annotated[int, Field(ge=1, le=4096)] = setting(
        "shape", 1, "how many Slurm nodes or `hosts` to use; all `hosts` if unset"
    )
    warmup_steps: CountOrZero = setting("work", 5, "untimed steps")
    steps: StepCount = setting("work", 20, "timed steps; `auto` takes enough for a few seconds")
    seed: int = setting("work", 0, "for weights, dropout and the order of the data")

    if TYPE_CHECKING:
        # The switches' fields, which a type checker cannot see.
        def __getattr__(self, name: str) -> Any: ...


if TYPE_CHECKING:
    _DeviceSwitches = _Placement
else:
    _DeviceSwitches = with_switches(_Placement, [s for s in switches.every() if s.scope == "ranks"])


class DeviceSettings(_DeviceSwitches):
    """The settings of workloads whose ranks stepbench starts and times."""

    profile_steps: StepRange | None = setting(
        "control", None, "`[a, b]` records from the end of step a to the end of step b"
    )


@spec.register(DeviceSettings)
class DeviceSpec(Spec):
    base: ClassVar[type[TaskSettings]] = DeviceSettings

    def derive(self) -> None:
        ours = self.ours
        if len(set(ours.hosts)) < len(ours.hosts):
            raise ValueError("hosts: one is named twice; `devices` sets the ranks on each")
        if ours.hosts and "nodes" not in self.settings.model_fields_set:
            ours.nodes = len(ours.hosts)
        if ours.hosts and ours.nodes > len(ours.hosts):
            raise ValueError(f"nodes: {ours.nodes} needs as many `hosts`, and there are {len(ours.hosts)}")
        ours.hosts = ours.hosts[: ours.nodes]
        setup = self.setup()
        for switch, value in setup.switches:
            switch.check(value, setup)

    def offered_switches(self) -> Collection[BaseSwitch]:
        return [each for each in switches.every() if each.name in self.base.model_fields]

    def setup(self, **instead: object) -> Setup:
        """Gives what the switches may know. `instead` has values that replace those of the settings."""
        values, fields = vars(self.ours) | instead, type(self.settings).model_fields
        offered = self.offered_switches()
        return Setup(
            values,
            [(switch, values[switch.name]) for switch in offered],
            self.ranks(),
            self.shapes_vary(),
            {switch.name: fields[switch.name].default for switch in offered},
        )

    def worth_trying(self, name: str, place: Place) -> list[Any]:
        if name == LoaderWorkers.name:  # A workload that has such a switch applies it itself.
            return LoaderWorkers().worth_trying(place)
        return super().worth_trying(name, place)

    def shapes_vary(self) -> bool:
        """Says whether the model's inputs change their shape from batch to batch."""
        return False

    def distributions(self) -> tuple[str, ...]:
        needed = (name for switch, value in self.setup().switches for name in switch.distributions(value))
        return ("torch", *needed)

    def node_count(self) -> int:
        return self.ours.nodes

    def ranks(self) -> int:
        return self.ours.devices * self.ours.nodes

    def environment(self) -> dict[str, str]:
        wanted = (switch.variables(value) for switch, value in self.setup().switches)
        return {name: text for variables in wanted for name, text in variables.items()} | self.ours.env

    def profiled_steps(self) -> tuple[int, int]:
        return self.ours.profile_steps or usual_profiled_steps(self.ours.warmup_steps, self.ours.steps)


def usual_profiled_steps(warmup_steps: int, steps: int | str) -> tuple[int, int]:
    return warmup_steps, warmup_steps + (min(steps, 3) if isinstance(steps, int) else 3)


def usual_probed_steps(warmup_steps: int, steps: int | str) -> int:
    """Under `steps: auto` the run's count is not known in advance."""
    return min(warmup_steps + steps, 64) if isinstance(steps, int) else 25


def past_the_first_replay(steps: int, compile: object) -> int:
    """A graph that keeps its first inputs is right until it is replayed."""
    return max(steps, FIRST_REPLAY + 1) if compile in WITH_CUDA_GRAPHS else steps


class _Recipe(DeviceSettings):
    batch: Count | Literal["max"] = setting("work", 8, "one rank's micro-batch; `max` finds the largest")
    global_batch: Count | None = setting("work", None, "samples per step over all ranks, in place of `batch`")
    accumulation: Count = setting("work", 1, "micro-batches per step")

    optimizer: Optimizer = setting("work", "adamw", "the optimiser; `adam` adds weight decay to the gradient")
    lr: NonNegative = setting("work", 1e-3, "the peak learning rate")
    betas: tuple[Fraction, Fraction] = setting(
        "work", (0.9, 0.999), "the decay rates of the optimiser's two moments"
    )
    eps: Positive = setting("work", 1e-8, "added to the second moment's root")
    weight_decay: NonNegative = setting("work", 0.0, "for the parameters that the workload decays")
    clip_norm: NonNegative | None = setting("work", None, "the gradients' largest norm; 0 or null for none")
    bias_correction: bool = setting("work", True, "correct the moments' bias, as Adam does")
    trust_without_decay: bool = setting(
        "work", False, "apply LAMB's trust ratio to parameters without weight decay too"
    )
    trust_bounds: tuple[NonNegative, Positive] | None = setting("work", None, "limits of LAMB's trust ratio")

    lr_schedule: LrSchedule = setting(
        "work", "none", "the learning rate's schedule; `none` also has no warm-up"
    )
    lr_warmup: Fraction | None = setting("work", None, "the warm-up's share of the schedule")
    lr_warmup_steps: CountOrZero | None = setting(
        "work", None, "the warm-up in steps, in place of `lr_warmup`"
    )
    schedule_steps: Count | None = setting(
        "work", None, "the schedule's length; by default all of the run's steps"
    )
    schedule_counts_skips: bool = setting("work", False, "an update that fp16 skips advances the schedule")

    phase: Count | None = setting("shape", None, "set by `phases`")
    checkpoint_every: Count | None = setting(
        "work", None, "steps between checkpoints, which count in the throughput"
    )
    leave_out: list[Literal["saving"]] = setting(
        "control", [], "`[saving]` takes checkpoints out of the rates"
    )
    parity_steps: Count | Literal["auto"] = setting(
        "control", "auto", "steps that parity compares; `auto` is the run's length, from 12 to 64"
    )
    parity_map: dict[str, str] = setting(
        "control",
        {},
        "maps this model's layers to the baseline's, as in `qkv: q, k, v`",
        shared=False,
    )


if TYPE_CHECKING:
    _TrainingSwitches = _Recipe
else:
    _TrainingSwitches = with_switches(_Recipe, [s for s in switches.every() if s.scope == "training"])


class TrainingSettings(_TrainingSwitches):
    """The settings of workloads that stepbench trains."""


@spec.register(TrainingSettings)
class TrainingSpec(DeviceSpec):
    base = TrainingSettings
    alternatives = (("batch", "global_batch"), ("lr_warmup", "lr_warmup_steps"))

    def derive(self) -> None:
        super().derive()
        self._derive_batch()
        self._derive_update()

    def probed_steps(self) -> int:
        ours, given = self.ours, self.ours.parity_steps
        steps = max(12, usual_probed_steps(ours.warmup_steps, ours.steps)) if given == "auto" else given
        return past_the_first_replay(steps, ours.compile)

    def _derive_batch(self) -> None:
        ours = self.ours
        micro_batches = self.ranks() * ours.accumulation
        if ours.global_batch is not None:
            if ours.global_batch % micro_batches:
                raise ValueError(
                    f"global_batch {ours.global_batch} does not divide into {self.ranks()} ranks x "
                    f"{ours.accumulation} micro-batches; make it a multiple of {micro_batches}"
                )
            ours.batch = ours.global_batch // micro_batches
        ours.global_batch = None if ours.batch == "max" else ours.batch * micro_batches
        if ours.clip_norm == 0:
            ours.clip_norm = None

    def _derive_update(self) -> None:
        ours = self.ours
        if ours.lr_warmup is not None and "lr_warmup_steps" not in self.settings.model_fields_set:
            ours.lr_warmup_steps = None
        if ours.lr_schedule == "none":
            given = self.settings.model_fields_set & {"lr_warmup", "lr_warmup_steps", "schedule_steps"}
            if given and "lr_schedule" not in self.settings.model_fields_set:
                raise ValueError(f"{min(given)} needs an `lr_schedule`, such as `constant`")
            ours.lr_warmup = ours.lr_warmup_steps = ours.schedule_steps = None
        if ours.optimizer != "lamb" and (ours.trust_bounds or ours.trust_without_decay):
            raise ValueError("trust_bounds and trust_without_decay belong to `optimizer: lamb`")
        if ours.trust_bounds and ours.trust_bounds[0] > ours.trust_bounds[1]:
            raise ValueError("trust_bounds: give the lower bound first")
        if isinstance(ours.steps, int) and (ours.checkpoint_every or 0) > (
            total := ours.warmup_steps + ours.steps
        ):
            raise ValueError(f"checkpoint_every {ours.checkpoint_every} is never reached in {total} steps")


def device_spec(settings: DeviceSettings) -> DeviceSpec:
    found = spec(settings)
    assert isinstance(found, DeviceSpec)
    return found
