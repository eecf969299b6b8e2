"""Turns pydantic's errors into short messages that name the key and the cure."""

import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from pydantic import ValidationError

from stepbench.errors import InputError, suggest
from stepbench.settings.base import Schema, choices

Model = TypeVar("Model", bound=Schema)


def validate(schema: type[Model], given: Any, where: str, origin: Mapping[str, str] = {}) -> Model:
    """Checks `given`, which stands at `where` in the config. `origin` places the keys from elsewhere."""
    try:
        return schema.model_validate({} if given is None else given)
    except ValidationError as error:
        by_key: dict[str, list[Any]] = {}
        for problem in error.errors():
            by_key.setdefault(str(problem["loc"][0]) if problem["loc"] else "", []).append(problem)
        # A misspelt key also makes the right one missing; the first is the useful message.
        unknown = {key: found for key, found in by_key.items() if found[0]["type"] == "extra_forbidden"}
        messages = [
            _message(schema, key, problems, lambda key: origin.get(key, where))
            for key, problems in (unknown or by_key).items()
        ]
        raise InputError("\n  ".join(messages)) from None


def _message(schema: type[Schema], key: str, problems: list[Any], place: Callable[[str], str]) -> str:
    first = problems[0]
    here = f"{place(key)}: " if place(key) else ""
    if first["type"] == "extra_forbidden":
        return f"{here}unknown key '{key}'; {suggest(key, schema.model_fields)}"
    if first["type"] == "missing" and len(first["loc"]) == 1:
        return f"{here}'{key}' is missing"
    if first["type"] == "value_error":
        return f"{here}{key + ': ' if key else ''}{first['ctx']['error']}"
    if first["type"] == "model_type":
        return f"{here}should hold `key: value` lines"

    given = first["input"]
    if len(problems) == 1 and first["type"] == "literal_error" and isinstance(given, str):
        known = re.split(", | or ", first["ctx"]["expected"].replace("'", ""))
        return f"{here}{key}: unknown value '{given}'; {suggest(given, known)}"
    wanted = dict.fromkeys(problem["msg"].split(",")[0] for problem in problems)
    if choices(schema, key):
        wanted = dict.fromkeys(problem["msg"].partition(", unable to")[0] for problem in problems)
    text = " or ".join(wanted).replace(" or Input should be", ", or").replace("Input should", "should")
    text = text.replace("a valid dictionary", "a mapping").replace("a valid tuple", "a list")
    inner = f".{first['loc'][1]}" if len(problems) == 1 and len(first["loc"]) > 1 else ""
    cure = "; to try several values, put the list under `matrix`" if _is_list_for_scalar(first) else ""
    return f"{here}{key}{inner}: {text}, not {'empty' if given is None else repr(given)[:80]}{cure}"


def _is_list_for_scalar(problem: Any) -> bool:
    scalar = problem["type"] in ("int_type", "float_type", "bool_type", "literal_error")
    return scalar and isinstance(problem["input"], list)
