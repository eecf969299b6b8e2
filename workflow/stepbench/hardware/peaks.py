"""Finds a device's datasheet, by its name."""

import re

from stepbench import backends
from stepbench.backends.base import Sheet
from stepbench.errors import InputError, suggest

_UNCLEAR = re.compile(r"MIG|MI250X ?/ ?MI250|Laptop|A100.*64GB", re.IGNORECASE)
"""Matches names that no datasheet fits: a part of a device, one of several models, or a special make."""


def sheets() -> list[Sheet]:
    return [sheet for backend in backends.every() for sheet in backend.sheets]


def sheet_of(device: str) -> Sheet | None:
    matching = (sheet for sheet in sheets() if re.search(sheet.pattern, device, re.IGNORECASE))
    return None if _UNCLEAR.search(device) else next(matching, None)


def sheet_as_typed(name: str) -> Sheet | None:
    """Finds the datasheet for a name as a user types it, or as Slurm or the driver gives it."""
    by_name = {re.sub(r"\W", "", sheet.name).lower(): sheet for sheet in sheets()}
    return by_name.get(re.sub(r"[\W_]", "", name).lower()) or sheet_of(name.replace("_", " "))


def sheet_named(name: str) -> Sheet:
    if not (found := sheet_as_typed(name)):
        raise InputError(f"unknown device '{name}'; {suggest(name, [sheet.name for sheet in sheets()])}")
    return found


def dense_peak_flops(device: str, precision: str) -> float | None:
    sheet = sheet_of(device)
    return sheet.tflops[precision] * 1e12 if sheet and precision in sheet.tflops else None
