"""Which rounds run, and how often their verdicts are wrong."""

import math
import re
from collections import Counter

import numpy as np
import pytest

from simulated import Simulation, plan_points
from stepbench.analysis.statistics import TestConfig, paired, unbroken
from stepbench.errors import InputError
from stepbench.measure.rounds import next_round
from stepbench.report.wording import conclusions

NOISES = {
    "normal": lambda chance, run: chance.normal(0, 0.02),
    "heavy tails": lambda chance, run: 0.012 * chance.standard_t(3),
    "outliers": lambda chance, run: chance.normal(0, 0.01) - 0.3 * (chance.random() < 0.05),
    "drift": lambda chance, run: chance.normal(0, 0.01) - 0.01 * run,
}


def noisy(gains, deviation, seed=0, drift=0.0):
    chance = np.random.default_rng(seed)
    return lambda point, run: math.log(gains[point]) + chance.normal(0, deviation) - drift * run


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.slow
def test_identical_points_seldom_get_a_verdict_and_intervals_cover_the_truth(noise):
    plan, chance = plan_points(2), np.random.default_rng(1)
    found = [Simulation(plan).run(lambda _, run: NOISES[noise](chance, run))[1].speedup for _ in range(300)]
    assert sum(each.verdict in ("faster", "slower") for each in found) < 0.05 * len(found)
    assert sum(each.low <= 1 <= each.high for each in found) >= 0.95 * len(found)
    assert sum(each.verdict == "same" for each in found) > 0.1 * len(found)


def test_a_real_gain_is_found_and_not_overstated():
    plan = plan_points(2)
    found = [Simulation(plan).run(noisy([1, 1.05], 0.015, seed))[1].speedup for seed in range(200)]
    assert sum(each.verdict == "faster" for each in found) >= 195
    assert sum(each.low <= 1.05 <= each.high for each in found) >= 190
    assert np.mean([each.ratio for each in found]) == pytest.approx(1.05, abs=0.003)


@pytest.mark.slow
def test_the_best_of_twenty_equal_points_is_seldom_called_faster():
    plan = plan_points(21, budget=8 * 21)
    sweeps = [Simulation(plan).run(noisy([1] * 21, 0.03, seed)) for seed in range(100)]
    assert sum(any(row.verdict == "faster" for row in rows) for rows in sweeps) < 5


def test_a_narrow_winner_is_reported_from_rounds_that_did_not_pick_it():
    gains, plan, reported = [1] + [1.2] * 8, plan_points(9), []
    for seed in range(30):
        (best,) = (row for row in Simulation(plan).run(noisy(gains, 0.02, seed)) if row.recommended)
        assert "fresh rounds" in best.notes[-1] and best.speedup.rounds < len(best.runs)
        reported.append(best.speedup.ratio)
    # The largest of eight such estimates is about 1.22.
    assert np.mean(reported) == pytest.approx(1.2, abs=0.008)


@pytest.mark.parametrize("seed", range(20))
def test_on_a_machine_that_slows_with_every_run_a_gain_is_found_and_a_doubling_stops_early(seed):
    _, tenth, double = Simulation(plan_points(3)).run(noisy([1, 1.1, 2], 0.005, seed, drift=0.01))
    assert (tenth.verdict, double.verdict) == ("faster", "faster")
    assert tenth.speedup.ratio == pytest.approx(1.1, abs=0.025)
    assert len(double.runs) <= 8


def test_no_point_keeps_its_place_in_the_order():
    simulation = Simulation(plan_points(4, repeats=40))
    simulation.run(noisy([1] * 4, 0.01))
    assert all(sorted(order) == [0, 1, 2, 3] for order in simulation.order)
    assert min(Counter(order[0] for order in simulation.order).values()) >= 4
    assert {sum(order.index(point) for order in simulation.order) for point in range(4)} == {60}


@pytest.mark.parametrize("repeats", [1, 3, 7])
def test_a_number_of_repeats_is_exactly_that_many(repeats):
    rows = Simulation(plan_points(2, repeats=repeats, budget=0)).run(noisy([1, 1], 0.2))
    assert [len(row.runs) for row in rows] == [repeats] * 2


def test_a_settled_point_leaves_the_rounds_and_a_crashed_one_does_too():
    rate = noisy([1, 3, 1.01], 0.03)
    baseline, clear, close, crashed = Simulation(plan_points(4)).run(
        lambda point, run: None if point == 3 else rate(point, run)
    )
    assert len(crashed.runs) == 1
    assert len(clear.runs) <= 5 < len(close.runs) == len(baseline.runs)


def test_the_same_budget_adds_nothing_and_a_larger_one_or_a_finer_resolution_goes_on():
    rate = noisy([1, 1], 0.02)
    first = Simulation(plan_points(2, budget="8s"))
    assert [(len(row.runs), row.verdict) for row in first.run(rate)][1] == (4, "inconclusive")
    again = Simulation(plan_points(2, budget="8s"), first)
    again.run(rate)
    assert again.order == []
    longer = Simulation(plan_points(2, budget="1h"), first)
    row = longer.run(rate)[1]
    assert (row.verdict, len(row.runs)) == ("same", 4 + len(longer.order))
    finer = Simulation(plan_points(2, budget="1h", resolution="1%"), longer)
    assert finer.run(rate)[1].speedup.high < 1.01 and finer.order


def test_three_rounds_run_whatever_the_budget_and_the_end_says_what_is_known_why_and_what_helps():
    simulation = Simulation(plan_points(2, budget="1s"))
    row = simulation.run(noisy([1, 1.01], 0.02), others_share=0.35)[1]
    (said,) = conclusions(simulation.findings)
    assert len(row.runs) == 3
    assert f"between {1 - row.speedup.low:.0%} slower and {row.speedup.high - 1:.0%} faster" in said
    assert "Other processes took 35% of the cores" in said and "--config budget=" in said


def test_the_advised_budget_runs_the_rounds_that_it_names():
    first, rate = Simulation(plan_points(2, budget="1s")), noisy([1, 1.01], 0.02)
    more = first.run(rate)[1].speedup.more_repeats
    (said,) = conclusions(first.findings)
    assert "The budget ended" in said
    longer = Simulation(plan_points(2, budget=re.search(r"budget=(\w+)", said)[1]), first)
    assert longer.run(rate)[1].speedup.is_settled or len(longer.order) >= more


@pytest.mark.parametrize(("run_s", "rounds"), [(10, 20), (2, 30), (1, 50)])
def test_without_a_budget_it_stops_after_twenty_rounds_unless_they_are_cheap_and_says_so(run_s, rounds):
    simulation = Simulation(plan := plan_points(2))
    assert len(simulation.run(noisy([1, 1], 0.1), run_s)[1].runs) == rounds
    assert f"Without a `budget` it stops after {rounds} rounds" in conclusions(simulation.findings)[0]
    assert not next_round(simulation.progress, plan.comparisons[0])


def test_fresh_rounds_that_the_budget_cuts_short_do_not_promote_the_runner_up():
    plan, picked = plan_points(3, budget="30s"), 0
    for seed in range(60):
        _, ten, _ = Simulation(plan).run(noisy([1, 1.1, 1.08], 0.02, seed))
        if any(round.confirms == ten.point.id for round, _ in ten.rounds.values()):
            picked += 1
            assert ten.verdict == "faster"
    assert picked > 10


def test_throughputs_from_different_rounds_of_a_drifting_machine_are_flagged():
    _, slow, _ = Simulation(plan_points(3)).run(
        lambda point, run: math.log([1, 0.88, 1][point]) + 0.1 * (point == 2) * math.sin(run) - 0.01 * run
    )
    assert slow.verdict == "slower" and slow.samples_per_s > slow.baseline.samples_per_s
    assert "go by the speed-up" in slow.notes[0]


def test_an_interrupted_round_of_a_fixed_number_is_completed():
    simulation = Simulation(plan := plan_points(2, repeats=2))
    simulation.run(rate := noisy([1, 2], 0.01))
    simulation.progress.attempts.popitem()
    assert [len(round_plan.runs) for round_plan in next_round(simulation.progress, plan.comparisons[0])] == [
        1
    ]
    assert simulation.run(rate)[1].speedup.rounds == 2


def interrupted(plan, log_rate, after):
    """`log_rate` also takes whether the sweep has been resumed."""

    def until_then(point, runs):
        if runs == after:
            raise KeyboardInterrupt
        return log_rate(point, False)

    with pytest.raises(KeyboardInterrupt):
        (simulation := Simulation(plan)).run(until_then)
    return simulation.run(lambda point, runs: log_rate(point, True))


@pytest.mark.parametrize("repeats", ["auto", 3])
@pytest.mark.parametrize("after", range(1, 9))
def test_an_interrupted_sweep_takes_the_runs_of_an_undisturbed_one(repeats, after):
    def steady(point, _):
        return math.log([1, 1.2, 1.2][point])

    def outcome(rows):
        return [(row.speedup, row.recommended, list(row.rounds), row.notes) for row in rows]

    plan = plan_points(3, repeats=repeats)
    assert outcome(interrupted(plan, steady, after)) == outcome(Simulation(plan).run(steady))


@pytest.mark.parametrize("repeats", ["auto", 3])
@pytest.mark.parametrize("after", range(1, 9))
def test_a_machine_that_is_slower_after_an_interrupt_biases_no_speed_up(repeats, after):
    rows = interrupted(
        plan_points(3, repeats=repeats),
        lambda point, later: math.log([1, 1, 1.2][point] / (1 + later)),
        after,
    )
    assert [(row.verdict, round(row.speedup.ratio, 6)) for row in rows[1:]] == [("same", 1), ("faster", 1.2)]
    assert any("interrupt" in note for row in rows for note in row.notes) == bool(after % 3)


@pytest.mark.parametrize(("rounds", "split", "drift"), [(3, 1, 0), (8, 4, 0), (20, 10, 0), (12, 4, 0.05)])
def test_split_rounds_leave_the_intervals_cover_as_it_is(rounds, split, drift):
    is_split = np.arange(rounds) < split
    trials = np.exp(np.random.default_rng(0).normal(0, 0.03, (2000, rounds)) + drift * is_split)
    found = [paired(unbroken(list(zip(each, is_split, strict=True))), TestConfig()) for each in trials]
    assert np.mean([each.low <= 1 <= each.high for each in found]) > 0.935


def test_a_point_that_joins_a_fixed_number_of_rounds_late_says_that_drift_may_count():
    first = Simulation(plan_points(2, repeats=3))
    first.run(noisy([1, 1], 0.001))
    later = Simulation(plan_points(3, repeats=3), first)
    assert later.run(noisy([1.1] * 3, 0.001))[2].speedup.rounds == 0
    assert "drift may count as a difference" in conclusions(later.findings)[0]


@pytest.mark.parametrize(
    ("key", "given", "value"),
    [
        *(("budget", text, 5400) for text in ("90m", "1h30m", "1.5 hours", "90 min", 5400, "5400s", "90M")),
        *(("resolution", text, 0.01) for text in (0.01, "1%", "1 %", "1e-2")),
    ],
)
def test_effort_is_read_as_people_write_it(key, given, value):
    effort = plan_points(2, **{key: given}).experiments[0].stopping_rule
    assert {"budget": effort.budget_s, "resolution": effort.resolution}[key] == value


@pytest.mark.parametrize(
    ("effort", "message"),
    [
        ({"budget": "soon"}, "a time such as"),
        ({"budget": -5}, "a time such as"),
        ({"resolution": 2}, "as in 0.02 or 2%"),
        ({"resolution": 0}, "above 0"),
        ({"repeats": "many"}, "auto"),
    ],
)
def test_an_effort_that_makes_no_sense_is_refused(effort, message):
    with pytest.raises(InputError, match=message):
        plan_points(2, **effort)
