"""From a plan and its stored runs to what people read."""

import contextlib
import math
import random
import shutil
from pathlib import Path

import pytest
import yaml

from landscapes import tangled
from simulated import Simulation
from stepbench.measure import work
from stepbench.plan.config import load_config
from stepbench.plan.planner import make_plan
from stepbench.report import keeping
from stepbench.report.wording import conclusions, remarks
from stepbench.store import Store, results_folder
from sweeps import (
    MACHINE,
    SUPPORT,
    measure,
    plan_config,
    plan_experiment,
    problems_of,
    shell,
    stepbench,
    sweep,
    table,
    write_config,
)

NAMES = "abcdefgh"


def config(names="abc", script=None, **more):
    settings = shell(script or "echo ips: 1 " + " ".join(f"{{{name}}}" for name in names))
    experiment = {"workload": "command", "settings": settings, "search": {name: [0, 1] for name in names}}
    return {"machine_card": False, "experiments": {"e": experiment | more}}


@pytest.mark.parametrize("slowed", [0, 0.7])
def test_a_search_ends_alike_wherever_it_was_interrupted(slowed):
    """The machine may be slower afterwards. That can mislead exploring, but not the winner's figure."""
    plan = plan_config(config("ab"))

    def ended(after):
        simulation, waiting = Simulation(plan), [after]

        def log_rate(row, runs):
            if runs in waiting:
                raise KeyboardInterrupt
            return 0.1 * sum(row.member.choices) - slowed * (not waiting)

        with contextlib.suppress(KeyboardInterrupt):
            simulation.run_rows(log_rate)
        waiting.clear()
        simulation.run_rows(log_rate)
        return simulation.findings.searches[0].winner, set(simulation.progress.attempts)

    _, jobs = ended(None)
    for winner, taken in map(ended, range(len(jobs) - 10 if slowed else 1, len(jobs))):
        assert winner.speedup.ratio == pytest.approx(math.exp(0.2))
        assert slowed or taken == jobs


def simulate(given, log_gain, noise=0.002, earlier=None, **options):
    """`log_gain` takes the names that are on."""
    draw = random.Random(0)

    def log_rate(row, _):
        found = log_gain({name for name, value in row.point.settings.items() if value == "1"})
        return None if found is None else found + draw.gauss(0, noise)

    (simulation := Simulation(plan_config(given), earlier)).run_rows(log_rate, **options)
    return simulation


def said(simulation):
    return " ".join(conclusions(simulation.findings))


def test_eight_tangled_settings_give_the_best_in_150_runs_and_the_crash_fails_nothing():
    landscape = tangled(7)

    def log_gain(names):
        setup = frozenset((NAMES.index(name), 1) for name in names)
        return None if landscape.fails(setup) else math.log(landscape.gain(setup))

    simulation = simulate(config(NAMES), log_gain, noise=0.01)
    [winner] = [row for row in simulation.findings.rows if row.recommended]
    assert winner.speedup.ratio == pytest.approx(landscape.best, rel=0.03) and winner.speedup.is_fresh
    assert len(simulation.progress.attempts) <= 150 and len(simulation.findings.rows) < 80
    [[(crashing, _)]] = landscape.crashes
    assert f"Ruled out '{NAMES[crashing]}=1': crashed" in said(simulation)
    assert not problems_of(simulation.progress) and not work.all_left(simulation.progress)


def test_the_winner_is_told_with_the_worth_of_each_change_and_a_config_that_runs_it():
    given = config(roles={"a": "switch"}) | {"price_per_hour": 3}
    simulation = simulate(given, lambda on: math.log(1.5 ** ("a" in on) * 1.2 ** ("c" in on)))
    assert said(simulation).startswith("1.80x faster with these two changes: a=1, c=1 (95% interval")
    assert "a=1 1.50x (" in said(simulation) and "c=1 1.20x (" in said(simulation)
    assert "Its mathematics was not checked" in said(simulation)
    assert keeping.lines_to_keep(simulation.findings.searches[0]) == [
        "# start it as: sh -c 'echo ips: 1 1 0 1'"
    ]

    results_folder.claim(Store().root)
    keeping.write_configs([simulation.findings], simulation.findings.plan, Store())
    best = Path("results/best/e.yaml")
    assert yaml.safe_load(best.read_text())["experiments"]["e"]["settings"]["a"] == 1
    [point] = make_plan(load_config(best), MACHINE).points.values()
    assert (point.id, point.price_per_hour) == (simulation.findings.rows[1].point.id, 3)

    nothing = simulate(given, lambda on: -0.1 * len(on))
    keeping.write_configs([nothing.findings], nothing.findings.plan, Store())
    assert said(nothing).startswith("Nothing wins") and not best.exists()
    assert not any(row.recommended for row in nothing.findings.rows)


def test_compiling_is_set_against_the_time_that_a_step_saves():
    def figures(row):
        return {"step_ms": 100, "compile_s": 30} if "a=1" in row.label else {"step_ms": 150}

    simulation = simulate(config("a"), lambda on: math.log(1.5) * len(on), noise=0, figures=figures)
    assert "It compiles for 30.00 s, which pays back after about 600 steps." in said(simulation)


def test_set_ups_that_trade_speed_for_memory_are_named_unless_another_beats_them_in_both():
    def figures(row):
        return {"peak_memory_mb": 1000 - 400 * ("b=1" in row.label) + 100 * ("a=1" in row.label)}

    simulation = simulate(
        config("ab"),
        lambda on: 0.3 * ("a" in on) - 0.1 * ("b" in on) + 0.1 * (len(on) > 1) - 0.05 * (len(on) > 1),
        figures=figures,
    )
    assert [row.label for row in simulation.findings.searches[0].leaner] == ["a=1 b=1", "b=1"]
    assert "For less memory than 1,100 MiB" in said(simulation) and "'b=1' 0.9" in said(simulation)


def test_each_cell_of_a_matrix_has_its_own_winner():
    given = config("ab", "echo ips: 1 {a} {b} {m}", matrix={"m": [0, 1]})
    simulation = simulate(
        given, lambda on: sum(0.2 if (name == "a") == ("m" in on) else -0.2 for name in on - {"m"})
    )
    assert [row.label for row in simulation.findings.rows if row.recommended] == ["m=0 b=1", "m=1 a=1"]
    keeping.write_configs([simulation.findings], simulation.findings.plan, Store())
    assert list(load_config(Path("results/best/e.yaml")).experiments) == ["e m=0", "e m=1"]


@pytest.mark.parametrize("crashing", range(4, 25, 4))
def test_one_crash_of_a_set_up_that_ran_well_changes_nothing(crashing):
    runs, crashed = [], []

    def log_gain(on):
        if on and on in runs and len(runs) > crashing and not crashed:
            return crashed.append(on)
        runs.append(on)
        return 0.3 * len(on - {"c"})

    winner = simulate(config(), log_gain).findings.rows[1]
    assert crashed and winner.recommended and winner.label == "a=1 b=1"


def test_a_rate_that_is_printed_without_digits_widens_the_interval():
    rate = "$((10 + {a}))"
    [state] = measure(plan_config(config("a", f"echo ips: {rate}"))).searches
    assert not state.winner and state.decision.speedup.low < 1 < 1.2 < state.decision.speedup.high


def test_a_winner_with_another_batch_says_that_it_computes_something_else():
    plan = plan_experiment(search={"batch": [8, 32], "fused_optimizer": [False, True]}, parity=False)
    (simulation := Simulation(plan)).run_rows(lambda row, _: 0.3 * row.label.count("="))
    assert "But with batch=32 it computes something else than the baseline" in said(simulation)


def test_a_baseline_that_crashes_ends_the_search_at_once_and_fails_the_sweep():
    simulation = simulate(config(), lambda on: None)
    assert len(simulation.progress.attempts) == 1 and "its baseline is unfit: crashed" in said(simulation)
    assert any("the search needs its baseline" in each for each in problems_of(simulation.progress))


@pytest.mark.parametrize(("repeats", "rounds"), [(1, 3), (4, 4)])
def test_a_number_of_repeats_holds_for_confirming(repeats, rounds):
    simulation = simulate(config(repeats=repeats), lambda on: 0.2 * len(on))
    assert simulation.findings.rows[1].speedup.rounds == rounds
    assert any("confirmed on 3 rounds" in each for each in remarks(simulation.findings)) == (repeats < 3)


def test_a_short_budget_is_told_and_a_longer_one_goes_on():
    def log_gain(on):
        return 0.3 * (on >= {"g", "h"}) + 0.1 * ("a" in on)

    brief = simulate(config(NAMES, budget="20s"), log_gain)
    assert "The budget ended the search early, and never tried h=1" in said(brief)
    longer = simulate(config(NAMES, budget="5m"), log_gain, earlier=brief)
    assert longer.findings.rows[1].label == "a=1 g=1 h=1" and "budget ended" not in said(longer)


def test_the_rounds_of_another_experiment_do_not_reopen_a_search():
    given = config()
    given["experiments"]["twin"] = given["experiments"]["e"]
    simulation = simulate(given, lambda on: 0.2 * len(on))
    plan = simulation.progress.plan
    assert work.left(simulation.progress, plan.comparisons[1], "measure")
    plan.comparisons.reverse()
    simulation.run_rows(lambda row, _: -0.2 * row.label.count("="))
    assert not work.all_left(simulation.progress) and simulation.findings.rows[1].recommended


@pytest.mark.slow
def test_a_sweep_searches_a_command_and_then_has_nothing_to_do():
    script = "test {c} = 0 || exit 3; echo ips: $((100000 + 50000 * {a} * {b} + $$ % 100))"
    write_config(config("abc", script), "stepbench.yaml")
    assert "a search chooses among 8 points" in stepbench("plan").stdout
    done = stepbench("run")
    assert done.returncode == 0, done.stdout
    assert "1.50x faster with these two changes: a=1, b=1" in done.stdout
    outcomes = {row["point"]: (row["search"], row["recommended"]) for row in table("summary")}
    assert outcomes["a=1 b=1"] == ("winner", "true") and outcomes["c=1"] == ("ruled out", "")
    assert {row["change"] for row in table("ladder")} == {"a=1", "b=1"}
    assert all(Path(f"results/{name}").exists() for name in ("best/e.yaml", "report.html"))
    assert "Nothing to be done" in stepbench("run").stdout


@pytest.mark.slow
def test_a_class_whose_fastest_switch_is_wrong_wins_without_it():
    shutil.copy(SUPPORT / "cheating.py", ".")
    search = {"cheats": [False, True], "hurries": [False, True]}
    settings = {"warmup_steps": 1, "steps": 3, "parity_steps": 3}
    rows = sweep(
        plan_experiment(
            "cheating.py:Cheating", settings=settings, search=search, turns=False, profile=["torch"]
        )
    )
    assert rows["cheats=true"].flaw.startswith("parity: fail")
    assert rows["hurries=true"].recommended and rows["hurries=true"].parity.state == "pass"
    assert [label for label, row in rows.items() if row.profiles] == ["baseline", "hurries=true"]
