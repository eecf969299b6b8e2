"""Runs a job on other machines, with one agent on each, started by srun or ssh.

Run as a program, this module is the agent. It gets its assignment on standard input, takes its GPUs, says
where it can be reached, learns where all ranks meet, runs them, and answers with its report. It stops its
ranks when its input closes, which happens however the supervisor dies.
"""

import os
import queue
import re
import shlex
import signal
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from stepbench.errors import Unsupported, plain_errors
from stepbench.hardware.machine import probe
from stepbench.launch import ranks, slurm
from stepbench.launch.node import Assignment, NodeReport, run_node
from stepbench.launch.processes import Ending
from stepbench.readers.log_lines import last_lines
from stepbench.records import Failure, Machine, Point

_AGENT = [sys.executable, "-P", "-m", "stepbench.launch.remote"]
_SSH = ["ssh", "-T", "-oBatchMode=yes", "-oConnectTimeout=30", "-oServerAliveInterval=30", "--"]
_MARK = b"stepbench-agent: "
"""A login script may print too."""
_OF_THIS_HOST = re.compile(r"(SSH|XDG|SLURM|DBUS)_.*|HOSTNAME|DISPLAY|TMPDIR")
_GRACE_S = 30


class _Brief(Struct):
    assignment: Assignment
    cwd: str
    env: dict[str, str]


def run_nodes(assignment: Assignment, here: Machine) -> list[NodeReport]:
    """All nodes' reports, or those up to the first that failed. `here` stands in for a silent node."""
    try:
        commands = _commands(assignment.point)
    except Unsupported as refusal:
        return [NodeReport(here, socket.gethostname(), failure=Failure("unsupported", str(refusal)))]
    # srun passes the environment on itself.
    env = {name: value for name, value in os.environ.items() if not _OF_THIS_HOST.fullmatch(name)}
    with ExitStack() as cleanup:
        agents = []
        for node, (host, command) in enumerate(commands.items()):
            agents.append(_Agent(node, host, command, Path(assignment.folder, f"node-{node}.log"), here))
            cleanup.callback(agents[-1].wait)
        for agent in agents:
            cleanup.callback(agent.dismiss)

        addresses = {}
        # In one order, so that two sweeps cannot each hold a node that the other waits for.
        for agent in sorted(agents, key=lambda agent: agent.host):
            share = msgspec.structs.replace(assignment, node=agent.node)
            agent.tell(_Brief(share, str(Path.cwd()), env if assignment.point.hosts else {}))
            if isinstance(answer := agent.hear(), NodeReport):
                return [answer]
            addresses[agent.node] = answer
        answers: queue.Queue[tuple[int, NodeReport | str]] = queue.Queue()
        for agent in agents:
            agent.tell(addresses[0])
            threading.Thread(target=lambda a=agent: answers.put((a.node, a.hear())), daemon=True).start()
        reports: dict[int, NodeReport] = {}
        for node, report in (answers.get() for _ in agents):
            assert isinstance(report, NodeReport)
            reports[node] = report
            if report.failure or report.ending != Ending():
                break
        return [reports[node] for node in sorted(reports)]


def _commands(point: Point) -> dict[str, list[str]]:
    if point.hosts:
        return {host: [*_SSH, host, shlex.join(_AGENT)] for host in point.hosts}
    return {node: [*srun, *_AGENT] for node, srun in slurm.node_commands(point.nodes).items()}


class _Agent:
    def __init__(self, node: int, host: str, command: list[str], log: Path, here: Machine) -> None:
        self.node, self.host, self._log, self._here = node, host, log, here
        with log.open("wb") as errors:
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors, start_new_session=True
            )

    def tell(self, message: object) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):  # `hear` then says why
            self._process.stdin.write(msgspec.json.encode(message) + b"\n")
            self._process.stdin.flush()

    def hear(self) -> NodeReport | str:
        for line in self._process.stdout or ():
            if _MARK in line and line.endswith(b"\n"):
                answer: NodeReport | str = msgspec.json.decode(
                    line.partition(_MARK)[2], type=NodeReport | str
                )
                if isinstance(answer, NodeReport):
                    answer.host = self.host
                return answer
        status, said = self._process.wait(), " ".join(last_lines(self._log)[-2:])
        reason = f"{self.host} gave no report (exit status {status}): {said or 'it said nothing'}"
        return NodeReport(self._here, self.host, failure=Failure("crashed", reason))

    def dismiss(self) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.close()

    def wait(self) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_GRACE_S)
        self._process.kill()


def _serve() -> None:
    brief = msgspec.json.decode(sys.stdin.buffer.readline() or sys.exit(1), type=_Brief)
    os.environ.update(brief.env)
    if not Path(brief.cwd, brief.assignment.folder).is_dir():
        sys.exit(f"{brief.cwd} is not the same folder here; all nodes need one shared file system")
    os.chdir(brief.cwd)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("it was told to stop"))
    _say(run_node(brief.assignment, probe(), _meet))


def _meet() -> str:
    _say(f"{socket.gethostname()}:{ranks.free_port()}")
    address = msgspec.json.decode(sys.stdin.buffer.readline() or sys.exit(1), type=str)
    threading.Thread(target=_stop_when_dismissed, args=(threading.get_ident(),), daemon=True).start()
    return address


def _stop_when_dismissed(main_thread: int) -> None:
    os.read(sys.stdin.fileno(), 1)
    signal.pthread_kill(main_thread, signal.SIGTERM)


def _say(message: object) -> None:
    sys.stdout.buffer.write(_MARK + msgspec.json.encode(message) + b"\n")
    sys.stdout.flush()


if __name__ == "__main__":
    with plain_errors():
        _serve()
