"""A GPU's counters, through NVML or AMD SMI. Whatever they do not give is None."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

SHORTEST_S = 1
"""The counters move about ten times a second."""
THROTTLED_SHARE = 0.05

Value = TypeVar("Value")


class Reading(NamedTuple):
    seconds: float
    joules: float | None
    ticks: float | None
    throttled_ticks: dict[str, float | None]
    """By cause, on the same clock as `ticks`."""


def read(vendor: str, gpu_id: str) -> Reading:
    """The counters accumulate, so nothing needs to poll while a run is timed."""
    if vendor == "nvidia":
        nvml = _Nvml(gpu_id)
        causes = {"its power limit": "POWER", "heat": "THERMAL"}
        throttled = {cause: _or_none(nvml.violation_ns, policy) for cause, policy in causes.items()}
        return Reading(time.monotonic(), _or_none(nvml.joules), time.monotonic_ns(), throttled)
    smi = _AmdSmi(gpu_id)
    counts = _or_none(smi.violations) or {}
    causes = {"its power limit": "acc_ppt_pwr", "heat": "acc_socket_thrm"}
    throttled = {cause: counts.get(key) for cause, key in causes.items()}
    return Reading(time.monotonic(), _or_none(smi.joules), counts.get("acc_counter"), throttled)


def power_w(start: Reading, end: Reading) -> float | None:
    seconds = end.seconds - start.seconds
    if start.joules is None or end.joules is None or seconds < SHORTEST_S or end.joules < start.joules:
        return None
    return (end.joules - start.joules) / seconds


def throttling(start: Reading, end: Reading) -> list[str]:
    if start.ticks is None or end.ticks is None:
        return []
    return [
        f"a GPU was throttled by {cause} for over {THROTTLED_SHARE:.0%} of the timed window"
        for cause, after in end.throttled_ticks.items()
        if after is not None
        and (before := start.throttled_ticks[cause]) is not None
        and after - before > THROTTLED_SHARE * (end.ticks - start.ticks)
    ]


def is_in_use(vendor: str, gpu_id: str) -> bool:
    """Asked while no rank of ours lives: in a container, process ids would not tell ours from others'."""
    return bool(_or_none((_Nvml if vendor == "nvidia" else _AmdSmi)(gpu_id).processes))


def _or_none(ask: Callable[..., Value], *arguments: object) -> Value | None:
    # Each library has its own errors for a missing driver, permission or counter.
    try:
        return ask(*arguments)
    except Exception:
        return None


class _Nvml(NamedTuple):
    uuid: str

    def _ask(self, what: str, *arguments: object) -> Any:
        import pynvml

        pynvml.nvmlInit()
        return getattr(pynvml, f"nvmlDeviceGet{what}")(
            pynvml.nvmlDeviceGetHandleByUUID(self.uuid), *arguments
        )

    def joules(self) -> float:
        return self._ask("TotalEnergyConsumption") / 1000

    def violation_ns(self, policy: str) -> float:
        import pynvml

        return self._ask("ViolationStatus", getattr(pynvml, f"NVML_PERF_POLICY_{policy}")).violationTime

    def processes(self) -> list[Any]:
        return self._ask("ComputeRunningProcesses")


class _AmdSmi(NamedTuple):
    address: str

    def _ask(self, what: str) -> Any:
        import amdsmi

        amdsmi.amdsmi_init()
        return getattr(amdsmi, f"amdsmi_get_{what}")(
            amdsmi.amdsmi_get_processor_handle_from_bdf(self.address)
        )

    def joules(self) -> float:
        count = self._ask("energy_count")
        return count["energy_accumulator"] * count["counter_resolution"] / 1e6

    def violations(self) -> dict[str, float]:
        return {key: count for key, count in self._ask("violation_status").items() if isinstance(count, int)}

    def processes(self) -> list[Any]:
        """A process is listed for every GPU that it can see."""
        return [each for each in self._ask("gpu_process_list") if each["memory_usage"]["vram_mem"]]
