"""The back ends. Every subclass of `Backend` that a module of this folder defines is one."""

import functools
from typing import Any

from stepbench import discovery
from stepbench.hardware.backend import Backend


@functools.cache
def every() -> tuple[Backend, ...]:
    return tuple(discovery.instances(__name__, Backend))


def of_vendor(vendor: str | None) -> Backend:
    """The CPU's for none, and for one that this release does not know."""
    by_vendor = {backend.vendor: backend for backend in every()}
    return by_vendor.get(vendor, by_vendor[None])


def of_device(torch: Any, device: Any) -> Backend:
    return next(backend for backend in every() if backend.serves(torch, device))
