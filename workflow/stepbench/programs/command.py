"""Any program that prints its own throughput."""

import os
import re
import shlex
from pathlib import Path

from msgspec.structs import replace

from stepbench.processes.followed import FollowedCommand, take_growth
from stepbench.processes.ranks import Launch, Ranks
from stepbench.programs import curves, node_logs
from stepbench.programs.base import NodeResources, Outcome, Program
from stepbench.readers import figures, imports, log_lines, log_warnings, metric
from stepbench.records import RUN_DIR, Failure, Point, Printed, RankReport, Request, Result
from stepbench.store import log_path, reads_path
from stepbench.store.installation import PACKAGE
from stepbench.worker.attach.file_reads import TRACE
from stepbench.worker.race.protocol import SEED_SHIFT
from stepbench.workloads.command_line import placeholders

_SITE = PACKAGE / "worker" / "attach" / "site"


def with_our_hook(env: dict[str, str]) -> dict[str, str]:
    """Gives an environment in which each Python imports our `sitecustomize` as it starts."""
    return env | {"PYTHONPATH": os.pathsep.join(filter(None, [str(_SITE), env.get("PYTHONPATH")]))}


class CommandLineProgram(Program):
    """Holds what a command and a script share: the user gives the command line."""

    runs_users_code = starts_own_ranks = True
    repeats_itself = False

    def launches(
        self, request: Request, env: dict[str, str], by_rank: dict[int, dict[str, str]], given: NodeResources
    ) -> dict[int, Launch]:
        folder, point = Path(request.folder), self.point
        if any(RUN_DIR in text for text in (*point.argv, *point.env.values())):
            (folder / "run_dir").mkdir(exist_ok=True)
        argv = [text.replace(RUN_DIR, str(folder / "run_dir")) for text in point.argv]
        env = env | {name: text.replace(RUN_DIR, str(folder / "run_dir")) for name, text in point.env.items()}
        env = with_our_hook(env)
        if python := point.interpreter:
            argv[0] = python.path if re.fullmatch(r"python[\d.]*", argv[0]) else argv[0]
            env["PATH"] = os.pathsep.join([str(Path(python.path).parent), env.get("PATH", os.defpath)])
        env[TRACE] = str(reads_path(folder))
        # We start one process on each node, so its number is the node's.
        return {node: Launch(argv, env, Path(request.cwd), log_path(folder, node)) for node in by_rank}

    def with_shifted_seed(self, shift: int) -> Point:
        return replace(self.point, env=self.point.env | {SEED_SHIFT: str(shift)})

    def opaque_settings(self) -> set[str]:
        settings = self.point.settings
        return {"env", *placeholders([*settings.get("command", []), *settings.get("env", {}).values()])}

    def lines_to_keep(self, before: Point, device_type: str) -> list[str]:
        if (self.point.argv, self.point.env) == (before.argv, before.env):
            return []
        variables = (f"{name}={shlex.quote(text)}" for name, text in self.point.env.items())
        typed = " ".join([*variables, self.command_line()]).replace(RUN_DIR, "{run_dir}")
        return ["# start it as: " + " ".join(typed.splitlines())]


class CommandProgram(CommandLineProgram):
    def supervised(self, launches: dict[int, Launch], given: NodeResources, cap_mb: float | None) -> Ranks:
        if self.point.race_setup and 0 in launches:  # A race follows the first node's output.
            return FollowedCommand(launches[0], self.point.timeout_s, cap_mb, self.point.race_setup.length_s)
        return super().supervised(launches, given, cap_mb)

    def add_curve(self, request: Request, outcome: Outcome) -> None:
        assert self.point.race_setup
        folder = Path(request.folder)
        outcome.curve = curves.of_a_command(
            log_path(folder, 0), self.point.race_setup.metric, *take_growth(folder)
        )

    def add_figures(self, request: Request, outcome: Outcome) -> None:
        readout = self.point.readout
        logs = [log_path(Path(request.folder), node) for node in range(self.point.nodes)]
        assert readout
        if readout.log_format:
            outcome.log, printed = node_logs.training_log(logs, readout.log_format), Printed()
            found = imports.of_command(outcome.log, readout)
        else:
            steps, printed = metric.read(node_logs.with_the_metric(logs, readout.metric), readout)
            outcome.ranks, found = [RankReport(0, steps=steps)], figures.of_command(steps, readout)
        outcome.printed = log_warnings.with_signs(printed, node_logs.in_turn(map(log_lines.lines, logs)))
        if outcome.printed.loss_is_nan:
            outcome.failure = Failure("diverged", log_warnings.NAN_LOSS)
        else:
            outcome.figures = found

    def paid_devices(self, results: list[Result]) -> int | None:
        if str(given := self.point.settings.get("devices")).isdecimal():
            return int(given or 0)
        return self.point.nodes if len(results[0].hardware.gpus) <= 1 else None
