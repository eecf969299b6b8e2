"""The settings of workloads whose ranks stepbench starts, and of those that it trains."""

from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self, get_args, get_origin

from pydantic import Field, model_validator

from stepbench import switches
from stepbench.hardware import backends
from stepbench.settings.base import (
    Count,
    CountOrZero,
    Fraction,
    NonNegative,
    Positive,
    StepRange,
    TaskSettings,
    setting,
)
from stepbench.settings.names import hooks
from stepbench.settings.switch_fields import with_switches
from stepbench.switches.base import BaseSwitch
from stepbench.switches.compile import FIRST_REPLAY, WITH_CUDA_GRAPHS

Optimizer = Literal["adamw", "adam", "lamb", "sgd"]
LrSchedule = Literal["none", "constant", "linear", "cosine", "poly", "inverse_sqrt"]
if TYPE_CHECKING:
    Device = str
    StepCount = int  # as a rank gets it
else:
    StepCount = Count | Literal["auto"]
    Device = Literal[("auto", *(backend.device_type for backend in backends.every()))]


class _Placement(TaskSettings):
    _switches: ClassVar[tuple[BaseSwitch, ...]] = ()

    device: Device = setting("work", "auto", "`cuda` also means ROCm")
    devices: Annotated[int, Field(ge=1, le=256)] = setting("shape", 1, "ranks on each node")
    nodes: Annotated[int, Field(ge=1, le=4096)] = setting(
        "shape", 1, "on Slurm, or the first so many of `hosts`; else all of them", added=True
    )
    warmup_steps: CountOrZero = setting("work", 5, "untimed steps")
    steps: StepCount = setting("work", 20, "timed steps; `auto` takes enough for a few seconds")
    seed: int = setting("work", 0, "for weights, dropout and the order of the data")

    @classmethod
    def _is_taken(cls, name: str) -> bool:
        """A class from before a switch was added may have its own setting of that name, with other values."""
        later = next((each for each in cls._switches if each.added and each.name == name), None)
        if not later or name not in cls.model_fields:
            return super()._is_taken(name)
        field, ours = (
            cls.model_fields[name],
            get_args(later.values) if get_origin(later.values) is Literal else (),
        )
        is_ours = field.annotation == later.values or set(cls.choices(name) or [None]) <= set(ours)
        return not is_ours and (field.default == later.default or field.default not in ours)

    if TYPE_CHECKING:
        # The switches' fields, which a type checker cannot see.
        def __getattr__(self, name: str) -> Any: ...


if TYPE_CHECKING:
    _DeviceSwitches = _Placement
else:
    _DeviceSwitches = with_switches(_Placement, [s for s in switches.every() if not s.needs_training])


class DeviceSettings(_DeviceSwitches):
    """The settings of workloads whose ranks stepbench starts and times."""

    profile_steps: StepRange | None = setting(
        "control", None, "`[a, b]` records from the end of step a to the end of step b"
    )

    @model_validator(mode="after")
    def _resolve_nodes(self) -> Self:
        if len(set(self.hosts)) < len(self.hosts):
            raise ValueError("hosts: one is named twice; `devices` sets the ranks on each")
        if self.hosts and "nodes" not in self.model_fields_set:
            self.nodes = len(self.hosts)
        if self.hosts and self.nodes > len(self.hosts):
            raise ValueError(f"nodes: {self.nodes} needs as many `hosts`, and there are {len(self.hosts)}")
        self.hosts = self.hosts[: self.nodes]
        return self

    def distributions(self) -> tuple[str, ...]:
        return ("torch", *hooks(self).packages, *switches.distributions(self))

    def node_count(self) -> int:
        return self.nodes

    def ranks(self) -> int:
        return self.devices * self.nodes

    def environment(self) -> dict[str, str]:
        return switches.variables(self) | self.env

    def profiled_steps(self) -> tuple[int, int]:
        return self.profile_steps or usual_profiled_steps(self.warmup_steps, self.steps)


def usual_profiled_steps(warmup_steps: int, steps: int | str) -> tuple[int, int]:
    return warmup_steps, warmup_steps + (min(steps, 3) if isinstance(steps, int) else 3)


def usual_probed_steps(warmup_steps: int, steps: int | str) -> int:
    """Under `steps: auto` the run's count is not known in advance."""
    return min(warmup_steps + steps, 64) if isinstance(steps, int) else 25


def past_the_first_replay(steps: int, compile: object) -> int:
    """A graph that keeps its first inputs is right until it is replayed."""
    return max(steps, FIRST_REPLAY + 1) if compile in WITH_CUDA_GRAPHS else steps


class _Recipe(DeviceSettings):
    alternatives: ClassVar[tuple[tuple[str, ...], ...]] = (
        ("batch", "global_batch"),
        ("lr_warmup", "lr_warmup_steps"),
    )

    batch: Count | Literal["max"] = setting("work", 8, "one rank's micro-batch; `max` finds the largest")
    global_batch: Count | None = setting("work", None, "samples per step over all ranks, in place of `batch`")
    accumulation: Count = setting("work", 1, "micro-batches per step")

    optimizer: Optimizer = setting("work", "adamw", "`adam` adds the decay to the gradient")
    lr: NonNegative = setting("work", 1e-3, "the peak learning rate")
    betas: tuple[Fraction, Fraction] = setting("work", (0.9, 0.999), "decay of the two moments")
    eps: Positive = setting("work", 1e-8, "added to the second moment's root")
    weight_decay: NonNegative = setting("work", 0.0, "for the parameters that the workload decays")
    clip_norm: NonNegative | None = setting("work", None, "the gradients' largest norm; 0 or null for none")
    bias_correction: bool = setting("work", True, "of the moments, as in Adam")
    trust_without_decay: bool = setting("work", False, "LAMB's trust ratio also where there is no decay")
    trust_bounds: tuple[NonNegative, Positive] | None = setting("work", None, "limits of LAMB's trust ratio")

    lr_schedule: LrSchedule = setting("work", "none", "`none` has no warm-up either")
    lr_warmup: Fraction | None = setting("work", None, "the warm-up's share of the schedule")
    lr_warmup_steps: CountOrZero | None = setting(
        "work", None, "the warm-up in steps, in place of `lr_warmup`"
    )
    schedule_steps: Count | None = setting("work", None, "the schedule's length; else all of the run's steps")
    schedule_counts_skips: bool = setting("work", False, "an update that fp16 skips advances the schedule")

    phase: Count | None = setting("shape", None, "set by `phases`")
    checkpoint_every: Count | None = setting("work", None, "steps between checkpoints, which are timed apart")
    parity_steps: Count | Literal["auto"] = setting(
        "control", "auto", "steps that parity follows; `auto` is the run's, from 12 to 64"
    )

    @model_validator(mode="after")
    def _resolve(self) -> Self:
        micro_batches = hooks(self).ranks() * self.accumulation
        if self.global_batch is not None:
            if self.global_batch % micro_batches:
                raise ValueError(
                    f"global_batch {self.global_batch} does not divide into {hooks(self).ranks()} ranks x "
                    f"{self.accumulation} micro-batches; make it a multiple of {micro_batches}"
                )
            self.batch = self.global_batch // micro_batches
        self.global_batch = None if self.batch == "max" else self.batch * micro_batches
        if self.clip_norm == 0:
            self.clip_norm = None
        return self

    @model_validator(mode="after")
    def _resolve_update(self) -> Self:
        if self.lr_warmup is not None and "lr_warmup_steps" not in self.model_fields_set:
            self.lr_warmup_steps = None
        if self.lr_schedule == "none":
            given = self.model_fields_set & {"lr_warmup", "lr_warmup_steps", "schedule_steps"}
            if given and "lr_schedule" not in self.model_fields_set:
                raise ValueError(f"{min(given)} needs an `lr_schedule`, such as `constant`")
            self.lr_warmup = self.lr_warmup_steps = self.schedule_steps = None
        if self.optimizer != "lamb" and (self.trust_bounds or self.trust_without_decay):
            raise ValueError("trust_bounds and trust_without_decay belong to `optimizer: lamb`")
        if self.trust_bounds and self.trust_bounds[0] > self.trust_bounds[1]:
            raise ValueError("trust_bounds: give the lower bound first")
        if isinstance(self.steps, int) and (self.checkpoint_every or 0) > (
            total := self.warmup_steps + self.steps
        ):
            raise ValueError(f"checkpoint_every {self.checkpoint_every} is never reached in {total} steps")
        return self


if TYPE_CHECKING:
    _TrainingSwitches = _Recipe
else:
    _TrainingSwitches = with_switches(_Recipe, [s for s in switches.every() if s.needs_training])


class TrainingSettings(_TrainingSwitches):
    """The settings of workloads that stepbench trains."""

    def probed_steps(self) -> int:
        given = self.parity_steps
        steps = max(12, usual_probed_steps(self.warmup_steps, self.steps)) if given == "auto" else given
        return past_the_first_replay(steps, self.compile)

    def shapes_vary(self) -> bool:
        """Whether the model's inputs change their shape from batch to batch."""
        return False
