"""Asks the same question again and again, as an optimising agent does, on made-up throughputs."""

import math
import random

from simulated import Simulation, plan_points
from stepbench.analysis.decisions import decisions_of
from stepbench.measure.retries import with_further_rounds


def ask(plan, earlier, log_rate, run_s=10):
    """Does what a second `stepbench ab` does. Gives the simulation, and the decision on its last point."""
    plan = with_further_rounds(Simulation(plan, earlier).progress, everywhere=True)
    (simulation := Simulation(plan, earlier)).run(log_rate, run_s)
    return simulation, decisions_of(simulation.findings)[-1]


def after_retries(seed, noise, speedup=1, plans=None):
    """Gives the first decision that keeps the edit, or else the last of six."""
    draw, simulation = random.Random(seed), None
    for plan in plans or [plan_points(2)] * 6:
        simulation, decision = ask(
            plan, simulation, lambda n, _: n * math.log(speedup) + draw.gauss(0, noise)
        )
        if decision.choice == "keep":
            break
    return decision
