"""The back ends.

Every subclass of `Backend` that a module of this folder defines with a `vendor` is one.
"""

from __future__ import annotations

import functools
from typing import Any

from stepbench import discovery
from stepbench.backends.base import Backend


@functools.cache
def every() -> tuple[Backend, ...]:
    return tuple(each for each in discovery.instances(__name__, Backend) if hasattr(each, "vendor"))


def of_vendor(vendor: str | None) -> Backend:
    """Gives a vendor's back end, or the CPU's for None and for a vendor that this release does not know."""
    by_vendor = {backend.vendor: backend for backend in every()}
    return by_vendor.get(vendor, by_vendor[None])


def of_device(torch: Any, device: Any) -> Backend:
    """Gives a device's back end, or the bare `Backend` where a script uses a device that has none here."""
    return next((backend for backend in every() if backend.serves(torch, device)), Backend())
