"""The search as a pure function, on made-up landscapes."""

import math

import pytest

from landscapes import Landscape, on, search, setups, tangled
from stepbench.analysis.search.history import BASELINE, History, SearchSpace, chances
from stepbench.analysis.search.policy import SearchDecision, assured
from stepbench.analysis.statistics import TestConfig, paired


@pytest.mark.slow
def test_of_200_tangled_landscapes_the_best_is_found_and_its_interval_holds_the_truth():
    near = covered = brief = 0
    for seed in range(200):
        found, history = search(landscape := tangled(seed), seed)
        gain = landscape.gain(found.finalist)
        near += found.has_won and gain >= 0.98 * landscape.best
        covered += found.speedup.low <= gain <= found.speedup.high
        brief += len(history.trials) <= 150
    assert near >= 180 and covered >= 190 and brief >= 196


@pytest.mark.parametrize(
    "noise", [{}, pytest.param({"noise": 0.04, "drift": 0.1}, marks=[pytest.mark.slow, pytest.mark.long])]
)
def test_where_nothing_helps_a_winner_is_seldom_claimed(noise):
    assert sum(search(Landscape(**noise), seed)[0].has_won for seed in range(100)) < 5


def test_a_finalist_is_reported_from_rounds_that_did_not_pick_it():
    landscape = Landscape({on(0): 0.3, on(1): 0.2}, count=3)
    _, history = search(landscape)
    flattered = [
        t._replace(rate=t.rate * 1.5) if t.stage != "confirm" and t.setup else t for t in history.trials
    ]
    found, _ = search(landscape, history=History(flattered, parity=history.parity))
    assert found.finalist == on(0, 1) and found.speedup.ratio == pytest.approx(math.exp(0.5), rel=0.02)


def test_each_change_is_weighed_against_the_winner_without_it():
    found, _ = search(Landscape({on(0, 1): 0.3, on(2): 0.1}, count=4, noise=0.002))
    worths = {axis: math.log(worth.ratio) for (axis, _), worth in found.worths.items()}
    assert worths == pytest.approx({0: 0.3, 1: 0.3, 2: 0.1}, abs=0.01)


def test_a_change_that_only_looked_good_while_exploring_is_dropped():
    lucky = Landscape({on(0): 0.3, on(1): 0.1}, count=3, noise=0.002)
    explored = History(search(lucky)[1].of("explore"))
    found, _ = search(Landscape({on(0): 0.3}, count=3, noise=0.002), history=explored)
    assert (found.finalist, found.dropped, found.has_won) == (on(0), [(1, 1)], True)


def test_of_two_changes_that_do_the_same_one_stays():
    found, _ = search(Landscape({on(0): 0.2, on(1): 0.2, on(0, 1): -0.2}, count=3))
    assert found.has_won and found.finalist in (on(0), on(1))


def test_a_change_that_fails_parity_is_found_and_left_out():
    found, history = search(Landscape({on(0): 0.1, on(1): 0.5, on(2): 0.1}, wrong=[on(1)], count=4))
    assert found.finalist == on(0, 2) and history.parity[on(1)] is False and history.parity[on(0, 2)]


@pytest.mark.parametrize("fault", ["crashes", "wrong"])
def test_two_changes_that_fail_only_together_leave_the_better_one(fault):
    landscape = Landscape({on(0): 0.1, on(1): 0.3, on(2): 0.1}, count=5, **{fault: [on(0, 1)]})
    found, _ = search(landscape)
    assert found.has_won and found.finalist == on(1, 2)


def test_a_change_that_fails_alone_gets_a_second_chance_on_the_best():
    class FlashNeedsHalf(Landscape):
        def fails(self, setup):
            return on(1) <= setup and not on(0) <= setup

    found, _ = search(FlashNeedsHalf({on(0): 0.3, on(1): 0.2}, count=4))
    assert found.finalist == on(0, 1) and (0, 1) not in found.worths


def test_a_heavy_loser_runs_once():
    _, history = search(Landscape({on(0): -3, on(1): 0.1}))
    assert sum(on(0) <= trial.setup for trial in history.trials) == 1


def test_what_compiles_is_tried_last_and_in_few_set_ups():
    landscape = Landscape({on(0): 0.3, on(1): 0.1, on(2): 0.1}, seconds={on(0): 60})
    found, history = search(landscape, slow=on(0), budget_s=3000)
    first = next(place for place, trial in enumerate(history.trials) if on(0) <= trial.setup)
    assert found.finalist == on(0, 1, 2) and history.trials[first].setup >= found.finalist
    assert on(*range(1, 8)) == BASELINE.union(*(trial.setup for trial in history.trials[:first]))
    assert history.spent_s <= 3000


@pytest.mark.parametrize("budget_s", [30, 50, 80])
def test_the_budget_is_kept_and_a_larger_one_goes_on(budget_s):
    landscape = tangled(3)
    found, history = search(landscape, budget_s=budget_s)
    assert history.spent_s <= budget_s + 2 and found.needs_s and found.speedup.rounds >= 3
    found, longer = search(landscape, history=history)
    assert longer.trials[: len(history.trials)] == history.trials
    assert landscape.gain(found.finalist) >= 0.98 * landscape.best and not found.needs_s


def test_a_slow_change_that_the_budget_cannot_pay_for_is_named():
    found, _ = search(Landscape({on(1): 0.2}, count=2), slow=on(0), budget_s=100)
    assert found.has_won and found.untried == [(0, 1)] and found.needs_s > 120


@pytest.mark.parametrize("stop_after", [1, 20, 60])
def test_an_interrupted_search_ends_as_an_undisturbed_one(stop_after):
    _, begun = search(tangled(1), stop_after=stop_after)
    assert search(tangled(1), history=begun)[1].trials == search(tangled(1))[1].trials


def test_a_failure_is_blamed_on_what_nothing_has_cleared():
    terms = SearchSpace(setups(4), frozenset(), 100, 0.02, 20)
    found = dict(
        zip(terms.setups, chances(terms, [on(0, 1, 2)], [on(0), on(1), on(2), on(0, 2)]), strict=True)
    )
    assert [found[each] for each in (on(0, 1), on(1, 2), on(0, 2, 3), on(0, 1, 2, 3))] == [0.5, 0.5, 1, 0]


@pytest.mark.parametrize("truly", [0, 0.05])
def test_a_finalist_that_one_lucky_run_picked_gives_way_to_the_runner_up(truly):
    def rivals(first):
        return Landscape({on(0): first, on(1): 0.2}, crashes=[on(0, 1)], count=2, noise=0.002)

    explored = search(rivals(0.5))[1]
    found, _ = search(rivals(truly), history=History(explored.of("explore"), explored.failed))
    assert found.has_won and found.finalist == on(1)


def test_of_two_confirmed_finalists_a_noisy_one_does_not_lead_by_its_luck():
    steady, noisy = (
        SearchDecision(speedup=paired(ratios, TestConfig()))
        for ratios in ([1.69, 1.7, 1.71] * 2, [1.55, 1.76, 2.0] * 2)
    )
    assert noisy.has_won and noisy.speedup.ratio > steady.speedup.ratio
    assert assured(steady) > assured(noisy)
