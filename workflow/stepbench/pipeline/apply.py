"""Implements `stepbench apply`, which starts the real training with the switches of a search's winner."""

import json
import os
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path
from typing import NoReturn

from stepbench import programs
from stepbench.errors import InputError
from stepbench.hardware.machine import probe
from stepbench.plan import generated_config
from stepbench.plan.config import load_config
from stepbench.plan.expansion import describe
from stepbench.plan.planner import make_plan
from stepbench.programs.command import with_our_hook
from stepbench.records import Point
from stepbench.worker.protocol import APPLIED_SWITCHES

_NOT_APPLIED = (
    "stepbench: no switch was applied, since the command ended before a backward pass was seen. The "
    "switches reach only a Python on this machine that keeps the PYTHONPATH which it is given."
)


def apply(file: Path, words: list[str]) -> NoReturn:
    """Replaces this process by the command, so that signals and the exit status are the script's own."""
    winner = _winner(file)
    program = programs.of(winner)
    values = program.asked_switches()
    argv, typed = generated_config.words_and_variables(generated_config.as_one_text(words))
    if not values:
        raise InputError(f"{file} sets no switch; start the training yourself, as `{program.command_line()}`")
    env = with_our_hook(dict(os.environ) | typed)
    if not shutil.which(argv[0], path=env.get("PATH")):
        raise InputError(f"there is no program `{argv[0]}`")

    changes = ", ".join(describe(*each) for each in values.items())
    _say(f"training with {changes}. The script writes its files as it would without stepbench.")
    if argv != winner.argv:
        _say(
            f"the search measured `{program.command_line()}`; its gain and its checks may not hold for this."
        )
    # They are not set, since those of a trial may name its folder or shorten it.
    if others := sorted(name for name, text in winner.env.items() if env.get(name) != text):
        _say(f"the search also set {', '.join(others)}, as {file} shows; export those that you want.")
    receipt = Path(tempfile.mkdtemp(prefix="stepbench-"), "began")
    _warn_unless_made(receipt)
    env[APPLIED_SWITCHES] = json.dumps({"values": values, "receipt": str(receipt)})
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and a shell script would inherit that.
    os.execvpe(argv[0], argv, env)


def _winner(file: Path) -> Point:
    config = load_config(file)
    experiment, *others = config.experiments.values() or [None]
    wanted = "give a file from results/best, which `stepbench tune` writes"
    if not experiment or experiment.workload != "script" or experiment.search or experiment.variants:
        raise InputError(f"{file} is not the winner of a search on a script; {wanted}")
    plan = make_plan(config, probe())
    if others or len(plan.experiments[0].members) > 1:
        raise InputError(f"{file} has several points; leave only the one that you want in a copy of it")
    winner = plan.points[plan.experiments[0].members[0].point]
    for name in (name for name in ("commit", "python") if winner.ours(name)):
        raise InputError(f"{file} sets `{name}`, and `apply` only sets switches; remove that line")
    return winner


def _warn_unless_made(receipt: Path) -> None:
    """Leaves a process behind, which speaks up if the command ends and our hook has seen no training."""
    command = os.getpid()
    if os.fork():
        return
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    while os.getppid() == command and not receipt.exists():
        time.sleep(0.1)
    if not receipt.exists():
        print(_NOT_APPLIED, file=sys.stderr, flush=True)
    shutil.rmtree(receipt.parent, ignore_errors=True)
    os._exit(0)


def _say(text: str) -> None:
    print(f"stepbench: {text}", file=sys.stderr, flush=True)
