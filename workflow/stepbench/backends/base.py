"""What stepbench must know about one kind of device. Each kind is a subclass in `backends/`.

Planning uses back ends without torch, so a rank passes the module in, as `torch`, with its `device`. The
worker uses them inside a script, so they import only the standard library at the top.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, TypeVar

from stepbench.backends.tool import Tool

Value = TypeVar("Value")


class Card(NamedTuple):
    name: str
    uuid: str
    id: str
    """The id by which the vendor's sensor library finds the card."""
    architecture: str


class Found(NamedTuple):
    cards: list[Card]
    driver: str


class Throttling(NamedTuple):
    ticks: float
    """The time of the reading, on any clock."""
    by_cause: dict[str, float]
    """The time spent throttled so far for each cause, on the same clock."""


class Sheet(NamedTuple):
    """Holds the figures of one device's datasheet."""

    name: str
    pattern: str
    """A regular expression for the name that the driver gives the device."""
    memory_gb: float
    gb_per_s: float
    tflops: Mapping[str, float]
    """The dense peak for each precision, with accumulation in fp32."""
    source: str


def tflops(
    fp32: float, tf32: float, half: float, fp8: float = 0, bf16: float | None = None
) -> dict[str, float]:
    """Builds a datasheet's peaks by precision. 0 stands for a type that the device lacks."""
    peaks = {"fp32": fp32, "tf32": tf32, "fp16": half, "bf16": half if bf16 is None else bf16, "fp8": fp8}
    return {name: peak for name, peak in peaks.items() if peak}


class Backend:
    """Describes one kind of device. All but `vendor`, `device_type` and `collectives` is optional."""

    vendor: str | None
    device_type: str
    """Torch's name for the device type, and a value of the setting `device`."""
    collectives: str
    """The back end of `torch.distributed`."""

    driver_files: tuple[str, ...] = ()
    """Device files that a process holds open only once it has initialised the GPU's runtime."""
    visibility_variables: tuple[str, ...] = ()
    tuning_variables: tuple[str, ...] = ()
    """Patterns for the names of the shell's variables that can change a run's speed. They enter run ids."""
    default_variables: Mapping[str, str] = {}
    """Environment variables for every run, unless the shell sets them."""
    deterministic_variables: Mapping[str, str] = {}
    out_of_memory: tuple[str, ...] = ()
    """Patterns for the out-of-memory messages of the vendor's libraries."""
    most_processes: int | None = None
    """Beyond so many processes on one card, those that are idle slow the one that works."""
    sheets: tuple[Sheet, ...] = ()
    """The datasheets. A card gets the first one whose pattern matches its name."""

    blas_variables: Mapping[str, Mapping[str, str]] = {}
    """The BLAS libraries, each with the variables that select it."""
    has_tunable_op = False

    tools: tuple[Tool, ...] = ()
    automatic_tool: str | None = None
    """The name of the profiler that `profile: auto` chooses."""
    tool_refusals: tuple[str, ...] = ()
    """Patterns for what a tool prints when it meets a GPU that it may not or cannot profile."""
    profiler_activity: str | None = None
    """The member of `torch.profiler.ProfilerActivity` that records its kernels."""

    def find(self, env: Mapping[str, str]) -> Found | None:
        """Finds the cards that a process with these variables would see."""
        return None

    def is_built_in(self, build: Mapping[str, Any]) -> bool:
        """Says whether torch is built for this vendor's cards. `build` holds the names of `torch.version`."""
        return False

    def serves(self, torch: Any, device: Any) -> bool:
        return bool(device.type == self.device_type)

    def libraries(self, torch: Any) -> dict[str, str]:
        """Gives the version of each library that torch uses for this device."""
        return {}

    def peak_memory_mb(self, torch: Any, device: Any) -> float:
        """Gives the tensors' peak on a GPU, and the process's on a CPU."""
        return getattr(torch, device.type).max_memory_allocated(device) / 2**20

    def lacks(self, torch: Any, device: Any, precision: str) -> str | None:
        """Says why this card cannot compute in a precision, or gives None if it can."""
        return None

    def emulates(self, precision: str) -> bool:
        return False

    def set_precision(self, torch: Any, precision: str) -> None:
        """Sets the flags that decide what a product of fp32 tensors is computed in."""

    def uses_tf32(self, torch: Any) -> bool | None:
        """Says whether fp32 matrix products use TF32, or gives None if the device has no such mode."""
        return None

    def convolves_in_tf32(self, torch: Any) -> bool:
        return False

    def prefer_blas(self, torch: Any, library: str) -> None:
        """Makes torch prefer a BLAS library, which is a key of `blas_variables`."""

    def blas_in_effect(self, torch: Any) -> str | None:
        return None

    def sensor_id(self, torch: Any, device: Any) -> str | None:
        """Gives the `Card.id` of a rank's device."""
        return None

    def joules(self, gpu_id: str) -> float | None:
        """Gives the energy that the card has used so far."""
        return None

    def throttling(self, gpu_id: str) -> Throttling | None:
        return None

    def is_in_use(self, gpu_id: str) -> bool:
        """Says whether the GPU is busy. Ask while no rank of ours lives: a container's pids tell nothing."""
        return False

    def recording(self, torch: Any, device: Any, meet: Callable[[], None]) -> AbstractContextManager[None]:
        """Marks the steps that its tools should record. `meet` waits for the other ranks' tools to start."""
        return nullcontext()


def visible(cards: list[Card], selection: str | None, slices: Iterable[Card] = ()) -> list[Card]:
    """Gives the cards that a value of, say, CUDA_VISIBLE_DEVICES selects, up to its first invalid entry.

    `slices` has the parts of cards that are divided with MIG.
    """
    if selection is None:
        return cards
    selected = []
    for entry in map(str.strip, selection.split(",")):
        if entry.startswith("MIG-") and cards:
            unknown = cards[0]._replace(name=f"{cards[0].name} {entry}", id=entry)
            return [next((each for each in slices if each.uuid.startswith(entry)), unknown)]
        chosen = [
            card
            for index, card in enumerate(cards)
            if entry == str(index) or (entry.startswith("GPU-") and card.uuid.startswith(entry))
        ]
        if not chosen:
            break
        selected.append(chosen[0])
    return selected


def or_none(ask: Callable[..., Value], *arguments: object) -> Value | None:
    # Each sensor library has its own errors for a missing driver, permission or counter.
    try:
        return ask(*arguments)
    except Exception:
        return None
