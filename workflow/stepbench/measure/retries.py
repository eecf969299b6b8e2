"""Lets a question that is asked again go on measuring, with its stored rounds still counting."""

import bisect
from dataclasses import replace

import msgspec

from stepbench.analysis.decisions import decisions_of
from stepbench.analysis.judgement import judge
from stepbench.analysis.problems import has_failed_its_gate
from stepbench.analysis.stored_results import StoredResults
from stepbench.measure import work
from stepbench.records import Experiment, Plan

_MOST_ALLOTMENTS = 10_000


def with_further_rounds(stored: StoredResults, everywhere: bool) -> Plan:
    """Gives the plan, with a further allotment of time and rounds for each gate that has ended unsettled.

    With `everywhere`, that holds for other experiments too. It takes the fewest allotments that leave a
    round to run. So it needs no count of the attempts, and an interrupted attempt resumes with its own.
    """
    plan = stored.plan
    for experiment in stored.plan.experiments:
        is_asked_for = everywhere or experiment.fails_on_slower
        if is_asked_for and experiment.stopping_rule.is_auto and not experiment.search:
            allotments = _needed_allotments(stored, experiment)
            plan = _with_allotments(plan, experiment, allotments)
    return plan


def _needed_allotments(stored: StoredResults, experiment: Experiment) -> int:
    comparisons = [each for each in stored.plan.comparisons if each.experiment == experiment.name]
    if any(work.left(stored, each, rule) for each in comparisons for rule in work.RULES):
        return 1
    findings = next(each for each in judge(stored) if each.experiment.name == experiment.name)
    is_unsettled = any(decision.ground == "unsettled" for decision in decisions_of(findings))
    if has_failed_its_gate(findings) or not is_unsettled:
        return 1

    def leaves_a_round(allotments: int) -> bool:
        longer = replace(stored, plan=_with_allotments(stored.plan, experiment, allotments))
        return any(work.left(longer, each, "measure") for each in comparisons)

    if not leaves_a_round(_MOST_ALLOTMENTS):
        return 1
    return bisect.bisect_left(range(_MOST_ALLOTMENTS), True, lo=2, key=leaves_a_round)


def _with_allotments(plan: Plan, experiment: Experiment, allotments: int) -> Plan:
    rule = msgspec.structs.replace(experiment.stopping_rule, goes_on=True, allotments=allotments)
    changed = msgspec.structs.replace(experiment, stopping_rule=rule)
    experiments = [changed if each.name == experiment.name else each for each in plan.experiments]
    return msgspec.structs.replace(plan, experiments=experiments)
