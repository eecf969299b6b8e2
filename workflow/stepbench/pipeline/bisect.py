"""Implements `stepbench bisect` as one small sweep for each pair of commits. Stored runs make it resume."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from stepbench import programs
from stepbench.analysis.decisions import decisions_of
from stepbench.analysis.findings import Findings
from stepbench.analysis.judgement import judge
from stepbench.analysis.row import Row
from stepbench.analysis.statistics import Speedup
from stepbench.analysis.stored_results import StoredResults
from stepbench.dependencies import git
from stepbench.errors import InputError
from stepbench.guard.lifetime import die_with_parent
from stepbench.hardware.machine import probe
from stepbench.measure import bisection
from stepbench.plan import generated_config
from stepbench.plan.config import load_config
from stepbench.plan.overrides import Overrides
from stepbench.plan.planner import make_plan
from stepbench.plan.stopping_keys import StoppingKeys
from stepbench.records import Values
from stepbench.records.answer import Answer, ExitStatus, PointAnswer
from stepbench.report import answers
from stepbench.report.console import console
from stepbench.report.phrases import brief
from stepbench.report.summary import print_kernels
from stepbench.settings.yaml_file import read_yaml
from stepbench.store import LOCK, Store
from stepbench.store.masking import masked

_NAME = "bisect"
_MOSTLY = 0.7
"""A commit that explains less than this share of the whole loss is not the only cause."""


class _Broken(InputError):
    """The later commit of a pair cannot be measured."""


@dataclass(frozen=True)
class _Pairs:
    """Measures pairs of commits, each as a small sweep of the config's one point."""

    folder: Path
    top: Values
    experiment: Values
    tag: str
    lock: TextIO
    """It is held from the first pair to the last, so that no other sweep comes between two."""

    @classmethod
    def of(cls, file: Path, stopping_keys: Values, tag: str, writes: str) -> "_Pairs":
        config, raw = load_config(file, Overrides(writes=writes)), read_yaml(file)
        plan = make_plan(config, probe())
        points = [plan.points[member.point] for each in plan.experiments for member in each.members]
        asked = [{name: value for name, value in each.asked.items() if name != "commit"} for each in points]
        if len(plan.experiments) > 1 or any(each != asked[0] for each in asked) or points[0].source:
            raise InputError(
                f"{file} has {len(points)} points, and bisect needs one; they may differ only in `commit`"
            )
        if plan.experiments[0].target:
            raise InputError(f"{file} has a `target`, and bisect goes by the speed of steps; remove it")
        (own,) = raw["experiments"].values()
        kept = {
            key: own[key]
            for key in ("workload", "parity", "profile", "roles", *StoppingKeys.model_fields)
            if key in own
        }
        kept.setdefault("profile", ["torch"] if programs.of(points[0]).has_worker else [])
        if (raw | kept | stopping_keys).get("repeats") == "1":
            raise InputError("one run gives no verdict; raise `repeats`, or make it `auto`")
        experiment = kept | {"settings": asked[0]} | stopping_keys
        return cls(config.folder, raw | {"machine_card": False}, experiment, tag, Store().exclusive())

    def measure(self, before: str, after: str, confirms: bool = False, **keys: object) -> tuple[Row, Speedup]:
        """Compares two commits in rounds of their own. Only the last pair gets passes and the report."""
        variants = {commit[:12]: {"commit": commit} for commit in (before, after)}
        passes = {} if confirms else {"parity": False, "profile": []}
        config = self.top | {"experiments": {_NAME: self.experiment | {"variants": variants} | passes | keys}}
        file, store = generated_config.save(f"{_NAME}.yaml", config, self.folder), Store()
        tag = "-".join(filter(None, ["confirm" if confirms else _NAME, *variants, self.tag]))
        try:
            make_plan(load_config(file), probe(), tag)
        except InputError as error:
            why = str(error).removeprefix(f"{file}: experiments.{_NAME}").lstrip(":. ")
            raise (InputError if before[:12] in why and "variants" not in why else _Broken)(why) from None
        _sweep(file, store.report if confirms else store.index("measure", _NAME), tag, self.lock)
        earlier, row = _last_findings().rows
        if not earlier.can_be_judged:
            raise InputError(f"{earlier.label} cannot be measured: {_why_not(earlier)}")
        if not row.speedup:
            raise _Broken(_why_not(row))
        return row, row.speedup


def bisect(good: str, bad: str, file: Path, stopping_keys: Values, tag: str, writes: str) -> Answer:
    """Finds the first slower commit by bisection."""
    pairs, out = _Pairs.of(file, stopping_keys, tag, writes), console()
    good, bad = (git.find(pairs.folder, revision).commit for revision in (good, bad))
    listed = git.ask(
        pairs.folder,
        "rev-list",
        "--ancestry-path",
        "--topo-order",
        "--reverse",
        "--parents",
        f"{good}..{bad}",
    )
    if not listed:
        raise InputError(f"{bad[:12]} does not descend from {good[:12]}; name the good commit first")
    search = bisection.Bisection({line.split()[0]: line.split()[1:] for line in listed.splitlines()})

    def say(text: str) -> None:
        out.print(masked(text), soft_wrap=True)

    def without_an_answer(why: str) -> Answer:
        say(why)
        return Answer(exit_status=ExitStatus.FAILED, problems=[why], points=_last_pair())

    def named(commit: str) -> str:
        subject = git.ask(pairs.folder, "show", "--no-patch", "--no-show-signature", "--format=%s", commit)
        return f"{commit[:12]} ({subject[:60]})"

    say(
        f"Measuring {len(search.parents)} commits against {named(good)}; {Store().root}/logs has the "
        "progress."
    )
    try:
        _, whole = pairs.measure(good, bad)
    except _Broken as error:
        raise InputError(f"{bad[:12]} cannot be measured: {error}") from None
    say(f"{named(bad)}: {brief(whole)}")
    if whole.verdict != "slower":
        more = " A larger `--budget` may settle it." if whole.verdict == "inconclusive" else ""
        return without_an_answer(f"It is not confirmed as slower, so there is nothing to find.{more}")
    while commit := search.next():
        try:
            _, found = pairs.measure(good, commit, resolution=bisection.resolution(whole))
            search.found[commit], how = bisection.finding(found, whole), brief(found)
        except _Broken as error:
            search.found[commit], how = "passed over", str(error)
        say(f"{named(commit)}: {'passed over: ' if search.found[commit] == 'passed over' else ''}{how}")

    *unknown, first = search.suspects()
    before = search.last_good_before(first, good)
    row, found = pairs.measure(before, first, confirms=True)
    say(
        f"In fresh rounds against {'' if unknown else 'its parent '}{named(before)}, {first[:12]} is "
        f"{brief(found)}"
    )
    if found.verdict != "slower":
        return without_an_answer(
            "That does not confirm it: the loss may be spread over several commits. `--tag NAME` measures "
            "afresh."
        )
    print_kernels(out, row)
    if row.is_wrong and row.parity:
        say(f"It also changes the mathematics: {row.parity.detail}.")
    if unknown:
        say(
            "The cause may also lie in what was passed over just before it: "
            f"{', '.join(map(named, unknown))}."
        )
    if (found.low or 0) > whole.ratio**_MOSTLY:
        say(f"It explains only part of the loss; bisect again from it to {bad[:12]}, or up to {before[:12]}.")
    say(f"Report: {Store().report.absolute()}\nThe first commit that is slower, {named(first)}:")
    print(first)
    return Answer(points=_last_pair(), first_slower_commit=first, other_suspects=unknown)


def _last_pair() -> list[PointAnswer]:
    findings = _last_findings()
    return [answers.of_a_point(decision, findings) for decision in decisions_of(findings)]


def _last_findings() -> Findings:
    store = Store()
    return judge(StoredResults.read(store.latest_plan(), store).for_people())[0]


def _sweep(file: Path, target: Path, tag: str, lock: TextIO) -> None:
    command = [
        sys.executable,
        "-P",
        "-m",
        "stepbench",
        "run",
        str(file),
        str(target),
        "--config",
        f"tag={tag}",
    ]
    done = subprocess.run(
        command,
        env=os.environ | {LOCK: str(lock.fileno())},
        pass_fds=[lock.fileno()],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        preexec_fn=die_with_parent,
    )
    if done.returncode:
        said = done.stdout.decode(errors="replace").strip().removeprefix("stepbench: ")
        raise InputError(f"{said[-2000:]}\nThe same command goes on from here.")


def _why_not(row: Row) -> str:
    return row.objection.why if row.objection else f"{row.status}: {row.reason}"
