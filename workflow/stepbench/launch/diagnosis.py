"""Finds why a run failed: a status, a reason and the telling lines of its log."""

import re
import signal
from pathlib import Path

from stepbench.hardware.memory import OUT_OF_MEMORY
from stepbench.processes.ranks import Ending
from stepbench.readers.log_lines import last_lines
from stepbench.records import Failure, RankReport

_ERROR = re.compile(
    r"\w*(Error|Exception)\b.*:|\b(error|fatal|failed|abort(ed)?|not found|denied)\b", re.IGNORECASE
)
_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_PASSED_ON = re.compile(
    r"(?:Signal (\d+) \(\w+\) received by PID \d+\n=+"  # torchrun's root cause, which it lists last
    r"|SignalException: Process \d+ got signal: (\d+)"
    r"|CalledProcessError: .* died with <Signals\.\w+: (\d+)>\."
    r"|\bKeyboardInterrupt)\Z"
)
_LOST_A_PEER = re.compile(
    r"Connection (closed|reset) by (remote )?peer|remote process exited|Dist(Network|Store)Error|Broken pipe"
)
_LINES_SHOWN = 40


def first_cause(endings: list[Ending], logs: list[Path]) -> Ending:
    """Picks among the endings of several nodes. When one fails, the others lose their connections to it."""

    def only_lost_a_peer(ending: Ending) -> bool:
        log = logs[ending.rank or 0]
        return log.exists() and any(map(_LOST_A_PEER.search, last_lines(log)))

    return min(endings, key=only_lost_a_peer)


def killed_from_outside(ending: Ending, lines: list[str]) -> bool:
    return _signal(ending, lines) in _FROM_OUTSIDE and not ending.kernel_oom


def diagnose(
    ending: Ending, reports: list[RankReport], logs: list[Path], timeout_s: float, are_nodes: bool = False
) -> tuple[Failure, list[str]]:
    """With `are_nodes`, the logs and the ending are those of a command on each node, and not of ranks."""
    assert ending.rank is not None
    rank, failure = ending.rank, None
    explained = [(report.failure.at, report.rank, report.failure) for report in reports if report.failure]
    # A rank that died without a word made the others fail, whatever they say.
    silent = [other for other in range(len(logs)) if other not in {report.rank for report in reports}]
    if explained and rank not in silent:
        _, first, failure = min(explained, key=lambda entry: entry[0])
        rank = rank if are_nodes else first
    lines = last_lines(logs[rank]) if logs[rank].exists() else []
    failure = failure or _from_outside(ending, lines, timeout_s)
    reason = (
        f"{'node' if are_nodes else 'rank'} {rank}: {failure.reason}"
        if len(logs) > 1 and failure.status != "unsupported"
        else failure.reason
    )
    return Failure(failure.status, reason), telling(lines)


def telling(lines: list[str]) -> list[str]:
    """Gives the end of the log, after any errors that later output pushed out of it."""
    earlier = [line for line in lines[:-_LINES_SHOWN] if _ERROR.search(line) or OUT_OF_MEMORY.search(line)]
    return [*earlier[-5:], *lines[-_LINES_SHOWN:]]


def _from_outside(ending: Ending, lines: list[str], timeout_s: float) -> Failure:
    if ending.cannot_start:
        return Failure("timeout" if ending.timed_out else "crashed", ending.cannot_start)
    if ending.over_mb:
        return Failure("oom", f"it used over the {ending.over_mb:,.0f} MiB that it may have")
    if ending.full_mb:
        return Failure("oom", f"it nearly filled the {ending.full_mb:,.0f} MiB of this container or job")
    if ending.timed_out:
        return Failure("timeout", f"still running after {timeout_s:g} s; raise `timeout` to try again")
    if _signal(ending, lines) == signal.SIGKILL and ending.kernel_oom:
        return Failure("oom", "killed by the kernel, which ran out of memory")
    errors = [line for line in lines if _ERROR.search(line) or OUT_OF_MEMORY.search(line)]
    # A script may survive an allocation that failed and die later of something else. A launcher's
    # summary, on the other hand, follows the true cause.
    causes = [line for line in errors if re.match(r"(\[rank\d+\]: )?[\w.]*(Error|Exception)\b", line)]
    causes = [line for line in causes if "ChildFailedError" not in line and "CalledProcessError" not in line]
    suspects = causes[-1:] if causes and "ChildFailedError" not in "".join(errors) else errors
    if not killed_from_outside(ending, lines) and (
        full := [line for line in suspects if OUT_OF_MEMORY.search(line)]
    ):
        return Failure("oom", _as_an_error(full[-1].strip()))
    how = f"exit status {ending.code}"
    if ending.code <= 1 and (number := _signal(ending, lines)) in signal.valid_signals():
        how = f"killed by {signal.strsignal(number)} (signal {number})"
    # A program that exits by itself says why in its last line. One that is killed does not.
    last = (causes or errors or (lines if how.startswith("exit") else []))[-1:]
    return Failure("crashed", ": ".join([how, *map(str.strip, last)]))


def _as_an_error(line: str) -> str:
    """Words a line as an exception, since the text after an exception's name is masked as the program's."""
    return line if re.match(r"(\[rank\d+\]: )?[\w.]*(Error|Exception)\b", line) else f"MemoryError: {line}"


def _signal(ending: Ending, lines: list[str]) -> int:
    """Gives the signal that ended a run. Shells report a child's signal as 128 plus its number."""
    if ending.code == 1:
        return _passed_on(lines)
    return -ending.code if ending.code < 0 else ending.code - 128


def _passed_on(lines: list[str]) -> int:
    """Reads the signal that a launcher, or a Python that is still starting, prints before it exits with 1."""
    found = _PASSED_ON.search("\n".join(line.rstrip() for line in lines[-2:]))
    return int(found[found.lastindex] if found.lastindex else signal.SIGINT) if found else 0
