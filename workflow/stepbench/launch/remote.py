"""Runs launch groups on other machines, with one agent on each, started by srun or ssh.

Run as a program, this module is the agent. It gets a brief on standard input and takes its GPUs. Then it
answers each launch group with its reports, and says where it can be reached for the next. It stops its ranks
when its input closes, which happens however the job dies. While a run on several nodes lasts, its agents
send each other notes, which the launcher passes on.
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
from typing import BinaryIO

import msgspec
from msgspec import Struct

from stepbench.errors import Unsupported
from stepbench.forwarding.terminal import plain_errors
from stepbench.hardware.machine import probe
from stepbench.launch import slurm
from stepbench.launch.node import LaunchGroup, Node, NodeReport
from stepbench.processes.peers import LEFT, STOPPED, PeerNote, Peers
from stepbench.processes.ranks import free_port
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


class _Answer(Struct, tag=True):
    address: str = ""
    reports: list[NodeReport] = []


class Remote:
    def __init__(self, here: Machine, points: list[Point]) -> None:
        """`here` is the machine that is reported for a node that gives no answer."""
        self._here, self._points = here, points
        self._agents: dict[str, _Agent] = {}

    def run(self, launch_group: LaunchGroup) -> list[list[NodeReport]]:
        """Runs a launch group, and gives the reports by node."""
        try:
            commands = _commands(launch_group.requests[0].point)
            # In one order, so that two sweeps cannot each hold a node that the other waits for.
            for host in sorted(commands.keys() - self._agents.keys()):
                self._agents[host] = _Agent(host, commands[host])
                self._agents[host].send(self._brief())
                self._agents[host].receive()
        except (Unsupported, _Silence) as error:
            self.close()
            return [self._failed(error, launch_group)]
        agents = [self._agents[host] for host in commands]
        said, reports = _Said(), dict[int, list[NodeReport]]()
        for node, agent in enumerate(agents):
            agent.send(msgspec.structs.replace(launch_group, node=node, address=agents[0].address))
        for node, agent in enumerate(agents):
            threading.Thread(target=_collect, args=(node, agent, said), daemon=True).start()
        has_lost_one = False
        while len(reports) < len(agents):
            node, message = said.get()
            if isinstance(message, _Silence):
                message, has_lost_one = self._failed(message, launch_group), True
            if not isinstance(message, PeerNote):
                reports[node] = message
                message = PeerNote(node, STOPPED if message[0].failure else LEFT)
            for other in set(range(len(agents))) - {node, *reports}:
                agents[other].send(message)
        if has_lost_one:
            self.close()
        return [reports[node] for node in sorted(reports)]

    def close(self) -> None:
        for agent in self._agents.values():
            agent.dismiss()
        while self._agents:
            self._agents.popitem()[1].wait()

    def _brief(self) -> _Brief:
        env = {name: value for name, value in os.environ.items() if not _OF_THIS_HOST.fullmatch(name)}
        if slurm.runs(self._points[0]):  # srun passes the environment on itself.
            env = slurm.job_variables()
        return _Brief(self._points, str(Path.cwd()), env, str(Store().root))

    def _failed(self, error: Exception, launch_group: LaunchGroup) -> list[NodeReport]:
        host, reason = error.args if isinstance(error, _Silence) else (socket.gethostname(), str(error))
        failure = Failure("crashed" if isinstance(error, _Silence) else "unsupported", reason)
        return [NodeReport(self._here, host, failure=failure) for _ in launch_group.requests]


class _Silence(Exception):
    """An agent ended without an answer. Its arguments are the host and the reason."""


_Said = queue.SimpleQueue[tuple[int, PeerNote | list[NodeReport] | _Silence]]


def _collect(node: int, agent: "_Agent", said: _Said) -> None:
    """Hands on all that an agent says during one run, which ends with its reports."""
    try:
        while isinstance(message := agent.receive(), PeerNote):
            said.put((node, message))
        said.put((node, message))
    except _Silence as error:
        said.put((node, error))


def _commands(point: Point) -> dict[str, list[str]]:
    if not slurm.runs(point):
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

    def send(self, message: _Brief | LaunchGroup | PeerNote) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError, ValueError):  # its silence then says why
            self._process.stdin.write(msgspec.json.encode(message) + b"\n")
            self._process.stdin.flush()

    def receive(self) -> PeerNote | list[NodeReport]:
        assert self._process.stdout
        for line in self._process.stdout:
            if _MARK in line and line.endswith(b"\n"):
                answer = msgspec.json.decode(line.partition(_MARK)[2], type=_Answer | PeerNote)
                if isinstance(answer, PeerNote):
                    return answer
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
    # Not sys.stdin, whose lock the interpreter would wait for as it exits.
    incoming, groups = os.fdopen(os.dup(0), "rb"), _Groups()
    if not (line := incoming.readline()):
        return
    threading.Thread(target=_listen, args=(incoming, groups, threading.get_ident()), daemon=True).start()
    brief = msgspec.json.decode(line, type=_Brief)
    for name in [name for name in os.environ if slurm.OF_OUR_TASK.fullmatch(name)]:
        del os.environ[name]
    os.environ.update(brief.env)
    if not Path(brief.cwd, brief.results).is_dir():
        sys.exit(f"{brief.cwd} is not the same folder here; all nodes need one shared file system")
    os.chdir(brief.cwd)
    with Node(probe(), brief.points) as node:
        reports: list[NodeReport] = []
        while True:
            _say(_Answer(f"{socket.gethostname()}:{free_port()}", reports))
            reports = node.run(*groups.get())


_Groups = queue.SimpleQueue[tuple[LaunchGroup, Peers]]
_saying = threading.Lock()


def _say(message: _Answer | PeerNote) -> None:
    with _saying:
        sys.stdout.buffer.write(_MARK + msgspec.json.encode(message) + b"\n")
        sys.stdout.flush()


def _listen(incoming: BinaryIO, groups: _Groups, main_thread: int) -> None:
    peers = Peers()
    for line in incoming:
        message = msgspec.json.decode(line, type=LaunchGroup | PeerNote)
        if isinstance(message, PeerNote):
            peers.receive(message)
        else:
            groups.put((message, peers := Peers(message.node, message.requests[0].point.nodes, _say)))
    signal.pthread_kill(main_thread, signal.SIGTERM)


if __name__ == "__main__":
    with plain_errors():
        _serve()
