"""Defines the keys for how long to measure, which the file, an experiment and `--config` all take."""

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from stepbench.records import StoppingRule
from stepbench.settings.base import Schema

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_SPAN = r"(\d+(?:\.\d+)?) *(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:rs?|ours?)?|d(?:ays?)?) *"


def in_seconds(given: Any) -> float:
    text = str(given).strip().lower()
    if re.fullmatch(r"\d+(\.\d+)?", text):
        text += "s"
    if not re.fullmatch(f"(?:{_SPAN})+", text):
        raise ValueError(f"should be a time such as 90s, 30m or 1h30m, not '{given}'")
    return sum(float(count) * _SECONDS[unit[0]] for count, unit in re.findall(_SPAN, text))


def _as_share(given: Any) -> float:
    number = re.fullmatch(r"(\d*\.?\d+(?:e-\d+)?) *(%?)", str(given).strip().lower())
    if not number or not 0 < (share := float(number[1]) / (100 if number[2] else 1)) <= 0.5:
        raise ValueError(f"should be a share above 0 and up to 0.5, as in 0.02 or 2%, not '{given}'")
    return share


class StoppingKeys(Schema):
    repeats: Annotated[int, Field(ge=1, le=1000)] | Literal["auto"] | None = None
    resolution: Annotated[float, BeforeValidator(_as_share)] | None = None
    budget: Annotated[float, BeforeValidator(in_seconds)] | None = None
    turns: bool | None = None

    def given(self) -> dict[str, Any]:
        return {
            name: value for name in StoppingKeys.model_fields if (value := getattr(self, name)) is not None
        }

    @property
    def listed_runs(self) -> int:
        return self.repeats if isinstance(self.repeats, int) else 1

    def stopping_rule(self) -> StoppingRule:
        repeats = self.repeats if isinstance(self.repeats, int) else 0
        resolution = self.resolution or StoppingRule().resolution
        return StoppingRule(not repeats, resolution, self.budget, self.turns is not False, repeats)
