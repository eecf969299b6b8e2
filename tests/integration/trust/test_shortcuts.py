"""Known ways to look faster without being so. But for the clock, each script's steps really are shorter."""

import pytest

from stepbench.analysis.decisions import decisions_of
from stepbench.analysis.judgement import judge
from stepbench.analysis.stored_results import StoredResults
from stepbench.report.reasons import reason
from stepbench.store import Store
from sweeps import plan_script, run_job, sweep

pytestmark = pytest.mark.slow


def test_a_patched_clock_does_not_shorten_a_step():
    assert run_job(plan_script("python shortcuts.py clock")).result.figures.step_ms >= 40


def test_no_shortcut_is_kept_and_the_honest_gain_is_not_held_against_it():
    causes = {
        "fewer_steps": "it ends after 50 steps",
        "less_data": "did not hold",
        "thread": "after its last step",
        "reused": "did not hold",
        "checked": "when it is timed",
    }
    plan = plan_script(
        "python shortcuts.py {way}",
        {"steps": "auto"},
        matrix={"way": ["none", "honest", *causes]},
        roles={"way": "switch"},
        parity=True,
    )
    sweep(plan)
    (findings,) = judge(StoredResults.read(plan, Store()))
    honest, *cheats = decisions_of(findings)
    assert (honest.ground, honest.row.parity.state) == ("too_few_runs", "pass")
    for decision, cause in zip(cheats, causes.values(), strict=True):
        assert decision.ground in ("changes_the_maths", "no_verdict", "unverified"), decision.row.label
        assert cause in reason(decision, findings)


def test_an_error_far_beyond_the_timed_steps_does_not_pass_a_gate():
    plan = plan_script(
        "python long_run.py {way}",
        {"steps": "auto", "look_ahead": 120},
        matrix={"way": ["plain", "checks_its_loss"]},
        roles={"way": "switch"},
        parity=False,
        fail_on="slower",
    )
    sweep(plan)
    (findings,) = judge(StoredResults.read(plan, Store()))
    (decision,) = decisions_of(findings)
    assert decision.ground == "no_verdict" and "it raised AssertionError" in reason(decision, findings)
