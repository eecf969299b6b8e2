"""Points that take turns, in real processes. tests/benchmarks compares their figures with solo runs."""

import itertools
from pathlib import Path
from types import SimpleNamespace

import pytest

import engines
from stepbench.launch import turns
from stepbench.processes import memory
from stepbench.report.wording import how_measured
from stepbench.training.engine import Engine, StepOutput
from stepbench.worker import recorder
from stepbench.worker.channel import LauncherChannel
from stepbench.worker.protocol import PILOT_TURNS
from sweeps import measure, plan_planted, processes_here

TWINS = {"a": {}, "b": {"twin": 1}}


@pytest.mark.slow
def test_points_alternate_and_keep_their_own_stalls_and_memory(monkeypatch):
    monkeypatch.setattr(turns.Neighbours, "are_busy", lambda self: False)
    monkeypatch.setenv("TRACE", str(Path("trace").absolute()))
    variants = {"a": {}, "b": {"twin": 1, "stall_ms": 400, "ballast_mb": 400}}
    findings = measure(plan_planted(variants, {"steps": 40, "sleep_ms": 20, "writes": "."}, repeats=2))
    a, b = findings.rows
    assert "2 rounds ran in turns" in how_measured(findings)
    twins, keepers = zip(*(line.split() for line in Path("trace").read_text().splitlines()), strict=True)
    assert len(list(itertools.groupby(twins))) > 16
    assert len(set(keepers)) == 6  # two pilots and four runs, each a process of its own
    for row, stalls in ((a, 0), (b, 2)):
        steps = row.first_steps
        assert sum(steps.turns) == 40
        assert sum(ms > 400 for ms in steps.step_ms[steps.warmup :]) == stalls
    assert b.peak_memory_mb - a.peak_memory_mb == pytest.approx(400, abs=40)
    assert not processes_here()


@pytest.mark.slow
def test_steps_auto_is_one_count_for_the_comparison_and_stays():
    variants = {"a": {"sleep_ms": 100}, "b": {"sleep_ms": 50}}
    first = measure(plan_planted(variants, {"steps": "auto"}, repeats=1))
    (count,) = {result.settings["steps"] for row in first.rows for result in row.results}
    assert 10 < count <= 40
    later = measure(plan_planted(variants | {"c": {"sleep_ms": 1}}, {"steps": "auto"}, repeats=1))
    assert later.rows[2].results[0].settings["steps"] == count


@pytest.mark.slow
def test_points_that_do_not_fit_together_run_one_after_the_other(monkeypatch):
    monkeypatch.setattr(memory, "free_mb", lambda: 1500)
    findings = measure(plan_planted(TWINS, {"steps": 2, "ballast_mb": 800}, repeats=2))
    assert [(row.status, row.way, len(row.runs)) for row in findings.rows] == [("ok", "alone", 2)] * 2
    assert "one after the other, since they do not fit in memory together" in how_measured(findings)


@pytest.mark.slow
def test_a_point_that_waits_for_its_workers_runs_alone_so_that_the_wait_shows():
    findings = measure(plan_planted(TWINS, {"steps": 6, "workers": 1, "loader_ms": 200}, repeats=2))
    assert "waits for its loader's workers" in how_measured(findings)
    assert all(row.mean("data_wait_share") > 0.5 for row in findings.rows)


@pytest.mark.slow
def test_a_point_that_crashes_in_its_turn_leaves_the_others_their_runs():
    variants = TWINS | {"late": {"fails_at": 30}}
    a, b, late = measure(plan_planted(variants, {"steps": 40, "sleep_ms": 25}, repeats=2)).rows
    assert (late.status, "the planted fault" in late.reason) == ("crashed", True)
    assert (a.way, b.status, b.speedup.rounds) == ("in turns", "ok", 2)


@pytest.mark.parametrize(
    ("bursts", "step_ms", "trials"),
    [(set(), 100, 3), ({0}, 10, 3), ({2}, 100, 2), ({2, 3}, 100, 3)],
    ids=["quiet", "in the window", "in a trial", "in most trials"],
)
def test_a_pilot_leaves_out_what_met_a_burst(monkeypatch, bursts, step_ms, trials):
    """Its first window is slow. `bursts` numbers its turns."""
    clock = SimpleNamespace(now=0, turn=-1)

    class Loop(Engine):
        def step(self):
            clock.now += 0.01 if clock.turn else 0.1
            return StepOutput({"samples": 1})

    def wait_for_turn(channel):
        clock.turn += 1
        return clock.turn - 1 in bursts

    monkeypatch.setattr(LauncherChannel, "wait_for_turn", wait_for_turn)
    monkeypatch.setattr(recorder, "clock", SimpleNamespace(now=lambda: float(clock.now)))
    report = engines.run_task(Loop(), "pilot", steps=3, turns=PILOT_TURNS).report
    assert [step.ms for step in report.timed] == pytest.approx([step_ms] * 3)
    assert len(report.footprint.cold_ms) == trials


class Recorder:
    def __init__(self, name, turns, log):
        self.name, self.left, self.log, self.ending = name, turns + 1, log, None

    def take_turn(self, was_disturbed):
        self.log.append((self.name, was_disturbed))
        self.left -= 1
        self.ending = not self.left


def test_a_cycle_that_met_a_neighbour_is_marked_for_every_point():
    log = []

    class Neighbour:
        def wait(self, worked_s):
            return False

        def are_busy(self):
            return len(log) == 5

    turns.take_turns([Recorder(name, 4, log) for name in "abc"], 4, "seed", Neighbour())
    cycles = [log[start : start + 3] for start in range(0, 15, 3)]
    assert all(sorted(name for name, _ in cycle) == ["a", "b", "c"] for cycle in cycles)
    # A point hears of a cycle as its next turn begins.
    assert [{heard for _, heard in cycle} for cycle in cycles] == [{False}, {False}, {True}, {False}, {False}]
