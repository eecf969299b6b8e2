"""Reads from a Python stack which phase of a step is at work, and which of the user's lines."""

from __future__ import annotations

import functools
import itertools
import os
import sysconfig
from types import FrameType

from stepbench.worker.diagnosis.protocol import Line, Phase

_START_FOLDER = os.getcwd()
_NOT_THE_USERS = ("<", os.path.join(sysconfig.get_path("stdlib"), ""))
_LAYER = "torch.nn.modules.module:_call_impl"
_COMPILER = "torch._dynamo.convert_frame:"
_CLOSURE = "stepbench.worker.attach.watcher:_closure"
_ANYWHERE: list[tuple[Phase, tuple[str, ...]]] = [
    ("collecting", ("stepbench.worker.attach.hooks:time_a_collection",)),
    ("chore", ("stepbench.worker.attach.watcher:save", _COMPILER)),
    ("data", ("torch.utils.data.",)),
    ("logging", ("logging:",)),
    ("communication", ("torch.distributed.distributed_c10d:",)),
    ("backward", ("torch.autograd:", "torch.autograd.graph:_engine_run_backward")),
    ("forward", (_LAYER, "torch.nn.functional:", "stepbench.worker.attach.watcher:function_called")),
    (
        "optimiser",
        (
            "torch.optim.",
            "torch.amp.grad_scaler:",
            "torch.nn.utils.clip_grad:",
            "torch.nn.modules.module:zero_grad",
        ),
    ),
]
"""The first phase with a call on the stack wins. So a module that a loader calls counts as data."""
_LOGGERS = ("tqdm", "rich", "wandb", "mlflow", "tensorboard", "torch.utils.tensorboard")
_GRAPHS = ("torch._functorch._aot_autograd.", "torch._inductor.", "torch.fx.graph_module:")
_WAITS = ("threading:wait", "threading:join", "threading:_wait_for_tstate_lock", "queue:")


class Stack:
    def __init__(self, frame: FrameType | None) -> None:
        self._frames: list[FrameType] = []
        """The innermost call comes first."""
        while frame:
            self._frames.append(frame)
            # A forked worker still has the frames of the process that started it.
            frame = None if frame.f_code.co_name == "_worker_loop" else frame.f_back
        self._calls = [f"{each.f_globals.get('__name__')}:{each.f_code.co_name}" for each in self._frames]

    def has(self, starts: str | tuple[str, ...]) -> bool:
        """Says whether any call begins so. Calls are written as `module:function`."""
        return any(call.startswith(starts) for call in self._calls)

    @property
    def is_waiting(self) -> bool:
        return self._calls[0].startswith(_WAITS)

    @property
    def is_between_graphs(self) -> bool:
        return self.has("torch._dynamo.eval_frame:") and not self.has(_GRAPHS)

    def phase(self) -> Phase:
        # An optimiser may run the whole step as a closure, as in Lightning.
        calls = list(itertools.takewhile(lambda call: call != _CLOSURE, self._calls))
        for phase, starts in _ANYWHERE:
            if any(call.startswith(starts) for call in calls):
                return phase
        # A progress bar may also be what calls the user's generator, so only the calls below theirs count.
        for frame, call in zip(self._frames, self._calls):
            if _users_file(frame):
                break
            if call.startswith(_LOGGERS):
                return "logging"
        return "waiting" if self.is_waiting else "python"

    def lines(self) -> list[Line]:
        """A line counts once where it calls a comprehension or a lambda of its own."""
        found: list[Line] = []
        for frame, call in zip(reversed(self._frames), reversed(self._calls)):
            if call.startswith(_COMPILER):  # What it calls back is not the cause of compiling.
                break
            line = Line(_users_file(frame), frame.f_lineno or 0, frame.f_code.co_name)
            if line.file and not (found and found[-1][:2] == line[:2]):
                found.append(line)
        return found

    def innermost_line(self) -> Line | None:
        return next(reversed(self.lines()), None)

    def layer(self) -> str:
        if _LAYER not in self._calls:
            return ""
        return type(self._frames[self._calls.index(_LAYER)].f_locals["self"]).__name__


def _users_file(frame: FrameType) -> str:
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    return "" if package in ("stepbench", "torch") else as_shown(frame.f_code.co_filename)


@functools.cache
def as_shown(path: str) -> str:
    """Gives a file's name as the user knows it, or an empty text for a library's or a generated one."""
    is_installed = "/site-packages/" in path or "/dist-packages/" in path
    is_generated = path.startswith(os.environ.get("TORCHINDUCTOR_CACHE_DIR") or "<")
    if is_installed or is_generated or path.startswith(_NOT_THE_USERS):
        return ""
    return os.path.normpath(path).removeprefix(os.path.join(_START_FOLDER, ""))
