"""The switches. Every subclass of `BaseSwitch` that a module of this folder defines is one.

The functions here take all the switches that some settings have through one stage.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from stepbench import discovery
from stepbench.errors import Unsupported
from stepbench.records import Evidence
from stepbench.switches.base import BaseSwitch, Observation, StepOptions

if TYPE_CHECKING:
    import torch

    from stepbench.settings.training import DeviceSettings


@functools.cache
def every() -> tuple[BaseSwitch, ...]:
    return tuple(sorted(discovery.instances(__name__, BaseSwitch), key=lambda switch: switch.position))


def of(settings: DeviceSettings) -> list[tuple[BaseSwitch, Any]]:
    """Each with its value. A field that only shares a switch's name is not that switch."""
    return [
        (switch, getattr(settings, switch.name))
        for switch in settings._switches
        if not settings._is_taken(switch.name)
    ]


def variables(settings: DeviceSettings) -> dict[str, str]:
    return {name: text for switch, value in of(settings) for name, text in switch.variables(value).items()}


def distributions(settings: DeviceSettings) -> list[str]:
    return [name for switch, value in of(settings) for name in switch.distributions(value)]


def prepare_process(settings: DeviceSettings, device: torch.device) -> None:
    for switch, value in of(settings):
        switch.require(value, device)
        switch.prepare_process(value, device)


def configure_torch(settings: DeviceSettings, device: torch.device) -> None:
    for switch, value in of(settings):
        switch.require(value, device)
        switch.configure_torch(value, device)


def apply_to_model(model: torch.nn.Module, settings: DeviceSettings) -> None:
    for switch, value in of(settings):
        switch.apply_to_model(value, model, settings)


def step_options(settings: DeviceSettings) -> StepOptions:
    options = StepOptions()
    for switch, value in of(settings):
        switch.apply_to_step(value, options)
    return options


@contextmanager
def refusals_as_unsupported(settings: DeviceSettings) -> Iterator[None]:
    """Torch finds out only in the first step, and gives its reasons as warnings."""
    with warnings.catch_warnings(record=True) as caught:
        try:
            yield
        except RuntimeError as error:
            warned = [str(each.message) for each in caught]
            for switch, value in of(settings):
                if why := switch.late_refusal(value, str(error), warned, settings):
                    raise Unsupported(f"{switch.name}: {why}") from error
            raise
    for each in caught:
        warnings.showwarning(each.message, each.category, each.filename, each.lineno)


def step_evidence(settings: DeviceSettings, seen: Observation) -> dict[str, Evidence]:
    return {
        switch.name: found
        for switch, value in of(settings)
        if (found := switch.evidence(value, settings, seen))
    }


def unasked(settings: DeviceSettings, seen: Observation) -> dict[str, str]:
    """For each switch that is off, and whose effect was there all the same: what was seen."""
    found = (
        (switch, switch.evidence(True, settings, seen)) for switch, value in of(settings) if value is False
    )
    return {switch.name: each.seen for switch, each in found if each and each.state == "acted"}


def process_evidence(settings: DeviceSettings, device: torch.device) -> dict[str, Evidence]:
    return {
        switch.name: found
        for switch, value in of(settings)
        if (found := switch.process_evidence(value, settings, device))
    }


def timing_warnings(settings: DeviceSettings, device: torch.device) -> list[str]:
    return [text for switch, value in of(settings) if (text := switch.warning(value, device))]
