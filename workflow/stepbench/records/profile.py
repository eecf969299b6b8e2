"""What a profiler recorded."""

from msgspec import Struct

Rules = list[tuple[str, str]]
"""Lists kernel categories, each with one pattern."""
MAX_UNPACKED_MB = 2048


class Kernel(Struct, omit_defaults=True):
    name: str
    calls: int
    total_ns: int
    operator: str = ""
    """Names the operator that launched most of it, where its name leaves its category in doubt."""


class Launched(Struct):
    """Holds a kernel's time under one operator with inputs of one shape."""

    kernel: str
    operator: str
    shapes: str
    total_ns: int


class Timeline(Struct):
    """Divides one device's span into compute, exposed communication, exposed copies and idle time."""

    span_ns: int
    idle_ns: int
    compute_ns: int
    comm_ns: int
    exposed_comm_ns: int
    exposed_copy_ns: int

    @property
    def overlap_share(self) -> float | None:
        """Gives the share of communication that ran beside compute."""
        return 1 - self.exposed_comm_ns / self.comm_ns if self.comm_ns else None

    def parts(self) -> dict[str, int]:
        return {
            "compute": self.compute_ns,
            "exposed communication": self.exposed_comm_ns,
            "exposed copies": self.exposed_copy_ns,
            "idle": self.idle_ns,
        }


class Stalls(Struct):
    """Says why one device was not computing. What is left of its idle time has no known cause."""

    span_ns: int
    """Is the timeline's span, plus a wait for the first batch."""
    loader_ns: int
    sync_ns: int = 0
    """Is the idle time that a host which never waited for the device could have filled."""
    launch_ns: int = 0
    """Adds up the other short gaps between kernels."""
    comm_ns: int = 0
    """Is the time of collectives beside which no operator ran. It is for a CPU, which has no timeline."""
    syncs: int = 0
    sync_operator: str = ""
    """Names the operator of the longest wait."""


class Gemm(Struct):
    """Sums up the GEMMs of one shape, with `batch` products of [m, k] and [k, n] in each call."""

    batch: int
    m: int
    n: int
    k: int
    dtype: str
    calls: int
    total_ns: int

    @property
    def tflops(self) -> float | None:
        return (
            2 * self.batch * self.m * self.n * self.k * self.calls / self.total_ns / 1e3
            if self.total_ns
            else None
        )


class Profile(Struct):
    """Holds what was read from one profiler file."""

    format: str
    kernels: list[Kernel]
    copies: list[Kernel] = []
    steps: int | None = None
    on_cpu: bool = False
    """The kernels are CPU operators, each with its self time."""
    step_ms: float | None = None
    """Is the time of a step under the profiler."""
    devices: int = 1
    """The kernels' totals add up all of these."""
    timeline: Timeline | None = None
    """Describes the busiest device."""
    gemms: list[Gemm] = []
    notes: list[str] = []
    rank: int | None = None
    """Is known only where the file tells."""
    device: str = ""
    """Names the device, where the file tells."""
    stalls: Stalls | None = None
    world_size: int | None = None
    launched: list[Launched] = []
    """Is filled only where it was asked for."""
