"""Runs launch groups on other machines, with one agent on each, started by srun or ssh.

Run as a program, this module is the agent. It gets a brief on standard input and takes its GPUs. Then it
answers each launch group with its reports, and says where it can be reached for the next. It stops its ranks
when its input closes, which happens however the job dies.
"""

import os
import queue
import re
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from stepbench.errors import Unsupported
from stepbench.forwarding.terminal import plain_errors
from stepbench.hardware.machine import probe
from stepbench.launch import slurm
from stepbench.launch.node import LaunchGroup, Node, NodeReport
from stepbench.processes.ranks import Ending, free_port
from stepbench.readers.log_lines import last_lines
from stepbench.records import Failure, Machine, Point
from stepbench.store import Store

_AGENT = [sys.executable, "-P", "-m", "stepbench.launch.remote"]
_SSH = ["ssh", "-T", "-oBatchMode=yes", "-oConnectTimeout=30", "-oServerAliveInterval=30", "--"]
_MARK = b"stepbench-agent: "
"""Marks the agent's answers, since a login script may print too."""
_OF_THIS_HOST = re.compile(r"(SSH|XDG|SLURM|DBUS)_.*|HOSTNAME|DISPLAY|TMPDIR")
_GRACE_S = 30


class _Brief(Struct):
    """Holds what an agent is told once, as it starts."""

    points: list[Point]
    cwd: str
    env: dict[str, str]
    results: str


class _Answer(Struct):
    address: str = ""
    reports: list[NodeReport] = []


class Remote:
    def __init__(self, here: Machine, points: list[Point]) -> None:
        """`here` is the machine that is reported for a node that gives no answer."""
        self._here, self._points = here, points
        self._agents: dict[str, _Agent] = {}

    def run(self, launch_group: LaunchGroup) -> list[list[NodeReport]]:
        """Runs a launch group, and gives the reports by node: of all, or up to the first that failed."""
        try:
            commands = _commands(launch_group.requests[0].point)
            # In one order, so that two sweeps cannot each hold a node that the other waits for.
            for host in sorted(commands.keys() - self._agents.keys()):
                self._agents[host] = _Agent(host, commands[host])
                self._agents[host].ask(self._brief())
        except (Unsupported, _Silence) as error:
            self.close()
            return [self._failed(error, launch_group)]
        agents = [self._agents[host] for host in commands]
        answers = queue.Queue[tuple[int, list[NodeReport]]]()
        address = agents[0].address
        for node, agent in enumerate(agents):
            share = msgspec.structs.replace(launch_group, node=node, address=address)
            threading.Thread(target=self._relay, args=(agent, share, answers), daemon=True).start()
        reports: dict[int, list[NodeReport]] = {}
        for node, answer in (answers.get() for _ in agents):
            reports[node] = answer
            if answer[0].failure or (len(agents) > 1 and answer[0].ending != Ending()):
                self.close()  # the other nodes' ranks would wait for these
                break
        return [reports[node] for node in sorted(reports)]

    def close(self) -> None:
        for agent in self._agents.values():
            agent.dismiss()
        while self._agents:
            self._agents.popitem()[1].wait()

    def _brief(self) -> _Brief:
        # srun passes the environment on itself.
        env = {name: value for name, value in os.environ.items() if not _OF_THIS_HOST.fullmatch(name)}
        return _Brief(self._points, str(Path.cwd()), env if self._points[0].hosts else {}, str(Store().root))

    def _relay(
        self, agent: "_Agent", launch_group: LaunchGroup, answers: queue.Queue[tuple[int, list[NodeReport]]]
    ) -> None:
        try:
            answers.put((launch_group.node, agent.ask(launch_group)))
        except _Silence as error:
            answers.put((launch_group.node, self._failed(error, launch_group)))

    def _failed(self, error: Exception, launch_group: LaunchGroup) -> list[NodeReport]:
        host, reason = error.args if isinstance(error, _Silence) else (socket.gethostname(), str(error))
        failure = Failure("crashed" if isinstance(error, _Silence) else "unsupported", reason)
        return [NodeReport(self._here, host, failure=failure) for _ in launch_group.requests]


class _Silence(Exception):
    """An agent ended without an answer. Its arguments are the host and the reason."""


def _commands(point: Point) -> dict[str, list[str]]:
    if point.hosts:
        return {host: [*_SSH, host, shlex.join(_AGENT)] for host in point.hosts}
    return {node: [*srun, *_AGENT] for node, srun in slurm.node_commands(point.nodes).items()}


class _Agent:
    def __init__(self, host: str, command: list[str]) -> None:
        self.host, self.address = host, ""
        self._errors = tempfile.NamedTemporaryFile(prefix="stepbench-")  # noqa: SIM115 (it lives as the agent does)
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            start_new_session=True,
        )

    def ask(self, message: _Brief | LaunchGroup) -> list[NodeReport]:
        assert self._process.stdin and self._process.stdout
        with suppress(BrokenPipeError, ValueError):  # its silence then says why
            self._process.stdin.write(msgspec.json.encode(message) + b"\n")
            self._process.stdin.flush()
        for line in self._process.stdout:
            if _MARK in line and line.endswith(b"\n"):
                answer = msgspec.json.decode(line.partition(_MARK)[2], type=_Answer)
                self.address = answer.address
                return [msgspec.structs.replace(report, host=self.host) for report in answer.reports]
        status, said = self._process.wait(), " ".join(last_lines(Path(self._errors.name))[-2:])
        raise _Silence(
            self.host, f"{self.host} gave no report (exit status {status}): {said or 'it said nothing'}"
        )

    def dismiss(self) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.close()

    def wait(self) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_GRACE_S)
        self._process.kill()


def _serve() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("it was told to stop"))
    lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(lines, threading.get_ident()), daemon=True).start()
    brief = msgspec.json.decode(lines.get(), type=_Brief)
    os.environ.update(brief.env)
    if not Path(brief.cwd, brief.results).is_dir():
        sys.exit(f"{brief.cwd} is not the same folder here; all nodes need one shared file system")
    os.chdir(brief.cwd)
    with Node(probe(), brief.points) as node:
        reports: list[NodeReport] = []
        while True:
            answer = _Answer(f"{socket.gethostname()}:{free_port()}", reports)
            sys.stdout.buffer.write(_MARK + msgspec.json.encode(answer) + b"\n")
            sys.stdout.flush()
            reports = node.run(msgspec.json.decode(lines.get(), type=LaunchGroup))


def _listen(lines: queue.SimpleQueue[bytes], main_thread: int) -> None:
    # Not sys.stdin, whose lock the interpreter would wait for as it exits.
    with os.fdopen(os.dup(0), "rb") as incoming:
        for line in incoming:
            lines.put(line)
    signal.pthread_kill(main_thread, signal.SIGTERM)


if __name__ == "__main__":
    with plain_errors():
        _serve()
