"""Asking again adds evidence, and does not roll the dice again."""

import random

import pytest

from asking import ask
from simulated import Simulation, plan_points
from stepbench.measure.retries import with_further_rounds
from stepbench.report.reasons import asking_again_helps
from sweeps import plan_config, untuned_shell


def noisy(noise):
    draw = random.Random(0)
    return lambda point, runs: draw.gauss(0, noise)


@pytest.mark.parametrize(("effort", "rounds"), [({}, [20, 40, 60]), ({"budget": "200s"}, [10, 20, 30])])
def test_each_attempt_adds_as_many_rounds_as_the_first_and_all_of_them_count(effort, rounds):
    plan, simulation, log_rate, found = plan_points(2, **effort), None, noisy(0.2), []
    for _ in rounds:
        simulation, decision = ask(plan, simulation, log_rate)
        found.append((decision.choice, decision.row.speedup.rounds))
    assert found == [("undecided", count) for count in rounds]
    assert asking_again_helps(decision, simulation.findings)


def test_a_decided_question_gets_no_further_round():
    first, decision = ask(plan := plan_points(2), None, noisy(0.001))
    again, second = ask(plan, first, noisy(0.5))
    assert (decision.choice, second.choice, again.order) == ("reject", "reject", [])


def test_a_gate_that_has_failed_does_not_go_on_for_another_point():
    plan, log_rate = plan_points(3), noisy(0.2)
    plan.experiments[0].fails_on_slower = True
    first, decision = ask(plan, None, lambda point, runs: -2 if point == 1 else log_rate(point, runs))
    again, _ = ask(plan, first, log_rate)
    assert (decision.ground, again.order) == ("unsettled", [])
    assert not asking_again_helps(decision, first.findings)


def test_only_a_gate_goes_on_unasked():
    (ended := Simulation(plan_points(2))).run(noisy(0.2), run_s=10)
    assert with_further_rounds(ended.progress, everywhere=False).experiments[0].stopping_rule.allotments == 1
    ended.progress.plan.experiments[0].fails_on_slower = True
    assert with_further_rounds(ended.progress, everywhere=False).experiments[0].stopping_rule.allotments == 2


def test_raising_repeats_is_a_second_look_and_widens_the_interval():
    def log_rate(point, runs):
        return 0.01 * point * (runs // 2 % 3)

    at_once = Simulation(plan_points(2, repeats=6)).run(log_rate)[1].speedup
    (first := Simulation(plan_points(2, repeats=3))).run(log_rate)
    in_two = Simulation(plan_points(2, repeats=6), first).run(log_rate)[1].speedup
    assert in_two.ratio == at_once.ratio and in_two.low < at_once.low


def test_rounds_with_an_earlier_edit_take_nothing_from_the_next_ones_budget():
    simulation, rounds = None, []
    for edit in (1, 2):
        experiment = {"workload": "fake", "variants": {"0": {"n": 0}, "1": {"n": edit}}, "turns": False}
        with untuned_shell():
            plan = plan_config({"budget": "200s", "experiments": {"e": experiment}})
        simulation = Simulation(plan, simulation)
        rounds.append(simulation.run(noisy(0.2), run_s=10)[1].speedup.rounds)
    assert rounds == [10, 10]
