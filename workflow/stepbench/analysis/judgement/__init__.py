"""Turns a plan and its stored runs into findings. No other package sets a field of a `Row`."""

from stepbench.analysis.findings import Findings
from stepbench.analysis.judgement.imports import judge_imports
from stepbench.analysis.judgement.listed import judge_listed_points
from stepbench.analysis.judgement.searches import judge_search
from stepbench.analysis.stored_results import StoredResults
from stepbench.readers.categories import Categories


def judge(stored: StoredResults) -> list[Findings]:
    """Gives the findings of each experiment. It is a pure function of what is stored."""
    categories = Categories(stored.plan.categories)
    findings = [
        (judge_search if experiment.search else judge_listed_points)(stored, experiment, categories)
        for experiment in stored.plan.experiments
    ]
    judge_imports(findings)
    return findings
