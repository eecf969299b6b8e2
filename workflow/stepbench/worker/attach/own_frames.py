"""Keeps our frames out of the stacks that a script formats.

Anomaly detection formats the stack for every operator, and so costs more for each frame and each file in it.
"""

from __future__ import annotations

import os
import sys
import traceback
from collections.abc import Iterator
from types import FrameType

_OURS = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep


def hide() -> None:
    def extract_stack(f: FrameType | None = None, limit: int | None = None) -> traceback.StackSummary:
        stack = traceback.StackSummary.extract(_of_the_script(f or sys._getframe(1)), limit=limit)
        stack.reverse()
        return stack

    traceback.extract_stack = extract_stack


def _of_the_script(frame: FrameType | None) -> Iterator[tuple[FrameType, int]]:
    """Keeps our `Module.__call__`, which stands in place of a frame of torch's, and not on top of it."""
    while frame:
        if not frame.f_code.co_filename.startswith(_OURS) or frame.f_code.co_name == "__call__":
            yield frame, frame.f_lineno
        frame = frame.f_back
