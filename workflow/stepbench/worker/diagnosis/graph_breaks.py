"""Lists the lines at which `torch.compile` has ended a graph, and gone back to Python."""

from __future__ import annotations

import os
import sys

from stepbench.worker.diagnosis.protocol import GraphBreak, Line
from stepbench.worker.diagnosis.stacks import as_shown


def graph_breaks() -> list[GraphBreak]:
    """Gives one for each line. A break inside a library is put at the user's line that calls it, if any."""
    found: dict[tuple[str, int], GraphBreak] = {}
    for each in getattr(sys.modules.get("torch._dynamo.utils"), "graph_break_reasons", ()):
        frames = [frame for frame in each.user_stack if frame]
        if not frames:
            continue
        frame = next((frame for frame in reversed(frames) if as_shown(frame.filename)), frames[-1])
        file = as_shown(frame.filename) or os.path.basename(frame.filename)
        line = Line(file, frame.lineno, frame.name)
        found.setdefault(line[:2], GraphBreak(line, str(each.reason).strip().partition("\n")[0][:100]))
    return list(found.values())
