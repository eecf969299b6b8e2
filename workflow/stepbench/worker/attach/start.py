"""Runs as each Python of a script starts. It waits for torch to be imported, and does little before."""

from __future__ import annotations

import importlib
import json
import os
from types import ModuleType

from stepbench.worker.attach.exit_status import ExitStatus
from stepbench.worker.attach.imports import Imports, Run, replace
from stepbench.worker.attach.launchers import LauncherHooks
from stepbench.worker.channel import LauncherChannel
from stepbench.worker.placement import Placement
from stepbench.worker.protocol import APPLIED_SWITCHES, HELLO, WorkerRequest

_SEED_OFFSET = 0x5EB00000
"""This offset tells our seed from one that the script has set."""
_IS_SHARED = "STEPBENCH_CORES_ARE_SHARED"
"""A rank's own children find this variable, and do not divide again."""


def start() -> None:
    channel, imports = LauncherChannel(WorkerRequest.from_environment()), Imports()
    status = ExitStatus()  # A script may take `exit` from `sys` before it imports torch.
    _share_the_cores(channel.request)
    LauncherHooks(placement := Placement.from_environment()).install(imports)
    seed = (channel.request.seed + _SEED_OFFSET) % 2**31
    for name in ("random", "numpy.random"):
        imports.after(name, lambda module: module.seed(seed + _rank_so_far(placement)))

    def attach(torch: ModuleType) -> None:
        with channel.failing_on_error():
            if not hasattr(getattr(torch, "compiler", None), "is_compiling"):
                channel.fail("unsupported", f"a script needs torch 2.3 or later, and has {torch.__version__}")
            importlib.import_module(".session", __package__).Session(channel, seed, imports, status)

    def refuse(name: str, owner: object, *functions: str) -> None:
        """Importing another framework says nothing, since libraries look for them. Taking gradients does."""
        why = (
            f"it trains with {name}, and stepbench attaches to PyTorch; `workload: command` reads any output"
        )
        for function in functions:
            replace(owner, function)(lambda _: lambda *args, **kwargs: channel.fail("unsupported", why))

    imports.after("wandb", lambda wandb: replace(wandb, "init")(_in_the_variables_mode))
    imports.after("jax", lambda jax: refuse("JAX", jax, "grad", "value_and_grad"))
    imports.after("tensorflow", lambda module: refuse("TensorFlow", module.GradientTape, "gradient"))
    imports.before["torch"] = lambda: channel.say(HELLO)
    imports.after("torch", attach)


def apply_switches() -> None:
    """Stands in for `start` under `stepbench apply`, where all else is as the script has it."""

    def attach(torch: ModuleType) -> None:
        applying = importlib.import_module(".applying", __package__)
        applying.AppliedSwitches(imports, **json.loads(os.environ[APPLIED_SWITCHES]))

    imports = Imports()
    imports.after("torch", attach)


def _rank_so_far(placement: Placement) -> int:
    """Gives a number that tells this process from those of other ranks, as far as its variables do."""
    of_srun = os.environ.get("SLURM_PROCID") if "SLURM_LOCALID" in os.environ else None
    return int(os.environ.get("RANK") or of_srun or placement.node)


def _share_the_cores(request: WorkerRequest) -> None:
    """Divides `--cores` among the ranks that a launcher has started, before torch reads the variables."""
    ranks = int(os.environ.get("LOCAL_WORLD_SIZE") or 1)
    if ranks > 1 and _IS_SHARED not in os.environ:
        os.environ[_IS_SHARED] = "1"
        for name in filter(lambda name: os.environ.get(name, "").isdecimal(), request.shared_threads):
            os.environ[name] = str(max(1, int(os.environ[name]) // ranks))


def _in_the_variables_mode(init: Run) -> Run:
    """W&B lets `mode="online"` overrule its variable, and each launch would leave a run in the project."""
    return lambda *args, **kwargs: init(*args, **kwargs | {"mode": os.environ["WANDB_MODE"]})
