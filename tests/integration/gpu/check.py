"""Runs the tests that need a GPU, one part after the other, and goes on after a failure.

Each part is a file of this folder, and gets a process of its own. Results and figures are added to one file
as they come, so that a machine which is taken away loses none.
"""

import argparse
import datetime
import multiprocessing
import re
import signal
import sys
import warnings
from pathlib import Path

PART_S, GRACE_S = 460, 15
"""A part is interrupted after so many seconds, and killed if it goes on. The sum is under 8 minutes."""
ALL_SKIPPED = 5
"""Pytest exits with this status where it has selected no test."""
_ERROR_CHARACTERS = 2000


class Results:
    """Is the file of results, and the plugin of pytest that fills it."""

    def __init__(self, path):
        self._path, self._left, self.has_passed_one = Path(path).absolute(), [], False

    def write(self, text):
        with self._path.open("a", encoding="utf-8", errors="replace") as file:
            file.write(f"{text}\n")

    def say(self, text):
        print(text, flush=True)
        self.write(text)

    def pytest_collection_finish(self, session):
        self._left = [item.nodeid for item in session.items]

    def pytest_collectreport(self, report):
        if report.failed:
            self.write(f"failed to import\n{_indented(report.longreprtext)}")

    def pytest_runtest_logreport(self, report):
        if report.when != "call" and report.passed:
            return
        self._left = [each for each in self._left if each != report.nodeid]
        self.has_passed_one |= report.passed
        self.write(f"{report.outcome:8}{report.duration:4.0f} s  {_name(report.nodeid)}")
        for name, value in report.user_properties:
            self.write(_indented(f"{name}: {value}"))
        if not report.passed:
            self.write(_indented(report.longrepr[2] if report.skipped else report.longreprtext))

    def pytest_sessionfinish(self):
        for each in self._left:
            self.write(f"{'not finished':16}{_name(each)}")


def parts_named(words, folder=Path(__file__).parent):
    """Gives the parts that have one of these words in their name, or all, the most important first."""
    parts = {path: path.stem.removeprefix("test_") for path in sorted(folder.glob("test_*.py"))}
    if unknown := [word for word in words if not any(word in name for name in parts.values())]:
        sys.exit(f"No part has '{unknown[0]}' in its name. The parts are: {', '.join(parts.values())}")
    return [path for path, name in parts.items() if any(word in name for word in words or [""])]


def run_parts(parts, options, results, seconds=PART_S):
    """Gives whether the check has passed. One that could run nothing has not."""
    statuses = {}
    for part in parts:
        results.say(f"\n== {(name := part.stem.removeprefix('test_'))}")
        statuses[name] = status = _in_a_process(_run_part, part, options, results, seconds, limit_s=seconds)
        if status < 0:
            results.say(f"Its process was ended by {signal.Signals(-status).name}.")
    if failed := [name for name, status in statuses.items() if status not in (0, ALL_SKIPPED)]:
        results.say(f"\nFAILED: {', '.join(failed)}")
    elif 0 not in statuses.values():
        results.say("\nFAILED: no test could run here")
    else:
        results.say("\nPASSED")
    return not failed and 0 in statuses.values()


def _run_part(part, options, results, seconds):
    import pytest

    def interrupt(*_):
        results.say(f"This part was interrupted after {seconds} s. Pass `-k WORD` to run what is left of it.")
        raise KeyboardInterrupt

    signal.signal(signal.SIGALRM, interrupt)
    signal.alarm(seconds)
    status = pytest.main([str(part), "-v", "-rs", "--tb=short", "-pno:cacheprovider", *options], [results])
    signal.alarm(0)
    sys.exit(int(status) or (0 if results.has_passed_one else ALL_SKIPPED))


def _describe_the_machine(results, needs_a_gpu):
    import torch

    from stepbench.hardware.machine import probe, version

    here = probe()
    results.say(
        f"stepbench {version('stepbench')}, Python {sys.version.split()[0]}, torch {torch.__version__}"
    )
    results.say(f"{here.cpu}, {here.threads} cores; GPUs: {here.gpus}, with the driver {here.driver}")
    if not needs_a_gpu:
        results.say("The CPU stands in for a GPU, so this says nothing about one.")
        return
    with warnings.catch_warnings(action="ignore"):
        try:
            torch.ones(1, device="cuda").add_(1).item()
        except (AssertionError, RuntimeError) as error:
            results.say(f"FAILED: this torch can use no GPU here: {str(error).splitlines()[0]}")
            sys.exit(1)


def _in_a_process(function, *arguments, limit_s):
    """Gives its exit status. A CUDA context ends with its process, and no later part meets it."""
    process = multiprocessing.get_context("spawn").Process(target=function, args=arguments)
    process.start()
    process.join(limit_s + GRACE_S)
    process.kill()
    process.join()
    return process.exitcode


def _name(nodeid):
    return nodeid.partition("::")[2].removeprefix("test_")


def _indented(text):
    """Keeps both ends of a long text: where a test failed, and the last that its program said."""
    text = re.sub(r"(?m)^E +\+ +(where|and) .*\n?", "", text)  # These repeat a program's output.
    if len(text) > _ERROR_CHARACTERS:
        text = f"{text[: _ERROR_CHARACTERS // 4]}\n...\n{text[-3 * _ERROR_CHARACTERS // 4 :]}"
    return "\n".join(f"    {line}" for line in text.splitlines())


def main():
    parser = argparse.ArgumentParser(prog="gpu-check", description=__doc__)
    parser.add_argument(
        "parts", nargs="*", help="words in the names of the parts to run; by default, all run"
    )
    parser.add_argument("-k", default="", metavar="WORD", help="runs only the tests with this in their name")
    parser.add_argument("--on-cpu", action="store_true", help="tries the tests that a CPU can stand in for")
    parser.add_argument("--out", default="gpu-check.txt", help="the file that the results are added to")
    given = parser.parse_args()
    parts, results = parts_named(given.parts), Results(given.out)
    results.write(f"\n#### {datetime.datetime.now(datetime.UTC):%Y-%m-%d %H:%M} UTC")
    if _in_a_process(_describe_the_machine, results, not given.on_cpu, limit_s=PART_S):
        sys.exit(1)
    has_passed = run_parts(parts, ["-m", "not gpu" if given.on_cpu else "gpu", "-k", given.k], results)
    print(f"The results and figures are in {given.out}.")
    sys.exit(not has_passed)


if __name__ == "__main__":
    main()
