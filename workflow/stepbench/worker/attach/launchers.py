"""Makes torchrun, Accelerate and Lightning span a run's nodes. It loads without torch.

The same command starts on every node. These hooks see what each launcher has made of its options, wherever in
a shell script it was started. They check its number of nodes, and then give it the node's number and the
address of the first. The command's own values for those two would be of another job, or differ between nodes.
"""

from __future__ import annotations

import functools
import sys
from argparse import Namespace
from types import ModuleType
from typing import Any

from stepbench.worker.attach.imports import Imports, Run, replace
from stepbench.worker.placement import Placement

HOOKS_LAUNCHERS = "STEPBENCH_HOOKS_LAUNCHERS"
"""Our `sitecustomize` calls `hook_a_command` where this variable is set."""
_STANDALONE = "localhost:0"
"""torchrun's `--standalone` sets this endpoint."""
_OF_LIGHTNING = {
    "lightning.pytorch.trainer.trainer": "Trainer",
    "pytorch_lightning.trainer.trainer": "Trainer",
    "lightning.fabric.fabric": "Fabric",
    "lightning_fabric.fabric": "Fabric",
}


def hook_a_command() -> None:
    """Hooks the launchers in a `command` on several nodes, which has no worker to do that."""
    LauncherHooks(Placement.from_environment()).install(Imports())


class LauncherHooks:
    def __init__(self, placement: Placement) -> None:
        self._placement, self._has_a_trainer = placement, False

    def install(self, imports: Imports) -> None:
        # The launchers' own modules may run as `__main__`, so the hooks are on what those call.
        imports.after(
            "torch.distributed.launcher.api", lambda api: replace(api, "launch_agent")(self.around_torchrun)
        )
        imports.after("accelerate.utils.launch", self._hook_accelerate)
        for module, name in _OF_LIGHTNING.items():
            imports.after(module, functools.partial(self._hook_lightning, name))

    def around_torchrun(self, launch_agent: Run) -> Run:
        def placed(config: Any, *args: Any, **kwargs: Any) -> Any:
            here = self._placement
            here.check("torchrun's `--nnodes`", config.min_nodes, config.max_nodes)
            if here.nodes > 1:
                if config.rdzv_endpoint == _STANDALONE:
                    here.check("torchrun's `--standalone`", 1)
                # Only a static rendezvous numbers the nodes as we do, so that rank 0 is on the first.
                config.min_nodes = config.max_nodes = here.nodes
                config.rdzv_backend, config.run_id = "static", "stepbench"
                config.rdzv_endpoint, config.rdzv_configs["rank"] = f"{here.host}:{here.port}", here.node
            return launch_agent(config, *args, **kwargs)

        return placed

    def around_accelerate(self, prepare: Run) -> Run:
        def placed(args: Namespace) -> Any:
            self._place_accelerate(args)
            return prepare(args)

        return placed

    def around_accelerates_simple_launcher(self, prepare: Run) -> Run:
        """It starts one process and gives that no rank, as on a CPU or where each node has one GPU."""

        def placed(args: Namespace) -> tuple[list[str], dict[str, str]]:
            nodes, was_for_one_node = self._placement.nodes, (args.num_machines or 1) == 1
            self._place_accelerate(args)
            if nodes == 1:
                return prepare(args)
            if getattr(args, "mpirun_hostfile", None):
                self._placement.refuse(
                    "mpirun would start ranks outside the guard on files; leave out Accelerate's "
                    "`mpirun_hostfile`, and stepbench starts them on each node"
                )
            command, env = prepare(args)
            count = 1 if was_for_one_node else max(1, (args.num_processes or 1) // nodes)
            torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={count}"]
            return [*torchrun, "--no-python", *command], env

        return placed

    def around_lightning(self, init: Run) -> Run:
        def placed(*args: Any, **kwargs: Any) -> None:
            if self._placement.nodes > 1:
                kwargs.setdefault("num_nodes", self._placement.nodes)
            if not self._has_a_trainer:  # A later one may be meant to test on one device.
                self._has_a_trainer = True
                self._placement.check("Lightning's `num_nodes`", int(kwargs.get("num_nodes", 1)))
            init(*args, **kwargs)

        return placed

    def _place_accelerate(self, args: Namespace) -> None:
        here, machines = self._placement, args.num_machines or 1
        given = getattr(args, "nondefault", ())
        # `accelerate config` writes 1 into the default file of whoever has worked on one node.
        if machines > 1 or "num_machines" in given:
            here.check("Accelerate's `num_machines`", machines)
        if here.nodes == 1:
            return
        if machines == 1 or (args.num_processes or 1) < machines:
            args.num_processes = (args.num_processes or 1) * here.nodes
        args.num_machines, args.machine_rank = here.nodes, here.node
        args.main_process_ip, args.main_process_port = here.host, here.port
        args.deepspeed_multinode_launcher = "standard"  # The others start ranks over ssh.

    def _hook_accelerate(self, module: ModuleType) -> None:
        replace(module, "prepare_multi_gpu_env")(self.around_accelerate)
        replace(module, "prepare_deepspeed_cmd_env")(self.around_accelerate)
        replace(module, "prepare_simple_launcher_cmd_env")(self.around_accelerates_simple_launcher)

    def _hook_lightning(self, name: str, module: ModuleType) -> None:
        replace(getattr(module, name), "__init__")(self.around_lightning)
