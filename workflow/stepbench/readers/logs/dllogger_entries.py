"""One entry of NVIDIA's DLLogger, as text or as a JSON line."""

import json
import re
from typing import Any, NamedTuple

from stepbench.readers.logs.fields import NUMBER, TIME, finite, seconds

START = re.compile(rf"DLL ({TIME}) - |DLLL (?=\{{)")
NO_EPOCH = -1
_VALUE = re.compile(rf"([\w./]+) : ({NUMBER})(?= )")
_STEP = re.compile(
    r"\s*(?:(?:Training )?Epoch: (\d+) )?(?:Training )?Iteration: (\d+) |\((?:(\d+), )?(\d+),?\) "
)


class Entry(NamedTuple):
    time: float
    place: tuple[int, int] | None
    """The epoch and the iteration. None for parameters, summaries and validation."""
    values: dict[str, Any]

    def number(self, name: str) -> float | None:
        return finite(value) if isinstance(value := self.values.get(name), int | float) else None


def parse(line: str) -> Entry | None:
    """Parses a line's last entry, as a cut line may run into another. Gives None if it is not whole."""
    *_, found = None, *START.finditer(line)
    if not found:
        return None
    text = line[found.end() :]
    if not found[1]:
        try:
            entry = json.JSONDecoder().raw_decode(text)[0]
        except json.JSONDecodeError:
            return None
        step = entry.get("step")
        is_step = isinstance(step, list) and 0 < len(step) < 3 and all(isinstance(n, int) for n in step)
        place = (step[0] if len(step) == 2 else NO_EPOCH, step[-1]) if is_step else None
        return Entry(float(entry["timestamp"]), place, entry.get("data", {}))
    # A blank follows each value. An editor may strip the last, and only decimals can then be missing.
    ending = " " if re.search(r"\.\d+$", text) else ""
    values: dict[str, Any] = {name: float(value) for name, value in _VALUE.findall(text + ending)}
    values |= {"Config": text} if text.startswith("PARAMETER Config") else {}
    step = _STEP.match(text)
    place = (int(step[1] or step[3] or NO_EPOCH), int(step[2] or step[4])) if step else None
    return Entry(seconds(found[1]), place, values)
