"""Defines and checks the keys that `--config` takes."""

from typing import Any, Literal

from stepbench.errors import InputError, suggest
from stepbench.plan.stopping_keys import StoppingKeys
from stepbench.plan.validation import validate


class Overrides(StoppingKeys):
    tag: str = ""
    results: str = ""
    writes: str = ""
    """Holds further folders that every point may change, separated as in PATH."""
    retry: Literal["failed", "undecided"] | None = None


def parse_overrides(given: dict[str, Any]) -> Overrides:
    for key in given.keys() - Overrides.model_fields.keys():
        raise InputError(
            f"--config {key}: put it in the config file, or {suggest(key, Overrides.model_fields)}"
        )
    if given.get("retry", "failed") not in ("failed", "undecided"):
        raise InputError(f"--config retry={given['retry']}: the values are `failed` and `undecided`")
    return validate(Overrides, {key: str(value) for key, value in given.items()}, "--config")
