"""Benchmark GPUs and training switches. `Workload` and `Switch` are the public Python interface."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stepbench.settings.base import Switch
    from stepbench.training.workload import Workload

__all__ = ["Switch", "Workload"]


def __getattr__(name: str) -> object:
    # Imported on demand, so that the supervisor of every run does not pay for pydantic.
    if name == "Switch":
        from stepbench.settings.base import Switch

        return Switch
    if name == "Workload":
        from stepbench.training.workload import Workload

        return Workload
    raise AttributeError(f"module 'stepbench' has no attribute {name!r}")
