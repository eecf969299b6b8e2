"""What the pages' own pictures and first screen say, from figures that are known."""

import math
import re

import pytest

from simulated import Simulation, plan_points
from stepbench.analysis.judgement import judge
from stepbench.analysis.statistics import Speedup
from stepbench.analysis.stored_results import StoredResults
from stepbench.records import Parity
from stepbench.records.rank import Curves
from stepbench.report.pages import bars, curves
from stepbench.report.pages.decisions import decisions
from stepbench.report.pages.glossary import Glossary
from stepbench.report.pages.prose import prose
from stepbench.store import Store
from stored import store_probe, store_runs
from sweeps import plan_experiment


def test_half_and_twice_the_speed_lie_equally_far_from_no_change():
    found = bars.intervals([("a", Speedup(0.5, 0.5, 0.5), ""), ("b", Speedup(2, 1.5, 2), "but parity: fail")])
    slower, faster = found.rows
    assert (slower.dot, found.origin, faster.dot, faster.end) == (4, 50, 96, 96)
    assert faster.start == pytest.approx(50 + 46 * math.log2(1.5), abs=0.1)
    assert (slower.tone, faster.tone, faster.text) == (
        "slower",
        "fail",
        "2.00x (1.50 to 2.00), but parity: fail",
    )


@pytest.mark.parametrize(("low", "high"), [(0.98, 1.02), (0.7, 1.5), (0.98, 2.9), (0.3, 8), (1e-9, 1e3)])
def test_an_axis_has_a_few_ticks_and_one_at_no_change(low, high):
    ticks = bars.ticks(low, high)
    assert 1 in ticks and 2 <= len(ticks) <= 6 and low <= min(ticks) <= max(ticks) <= high


def test_a_waterfalls_bars_follow_each_other_and_end_at_their_sum():
    found = bars.waterfall([("gemm", -8), ("none", 0), ("copy", 2)], "step")
    assert [(each.label, each.text, each.start, each.end) for each in found.rows] == [
        ("gemm", "-8.000 ms", 4, 96),
        ("copy", "+2.000 ms", 4, 27),
        ("step", "-6.000 ms", 27, 96),
    ]


def test_a_ring_marks_the_step_at_which_the_curves_part():
    held = Parity("pass", "", curves=Curves([3, 2, 1], [3, 2, 1], [0, 0, 0]))
    parted = Parity("fail", "", step=2, curves=Curves([3, 2.5, math.inf], [3, 2, 1], [0, 0.01, math.nan]))
    found = curves.parting(
        [("good", "base", held), ("bad", "base", parted), ("none", "", Parity("error", ""))]
    )
    assert [label for _, label in found.legend] == ["base", "bad: parts at step 2", "good: pass"]
    errors = found.panels[1]
    assert errors.lines[0].ring == (50, {text: y for y, text in errors.ticks}["1%"])
    assert [len(line.points) for line in errors.lines] == [2, 3]


@pytest.mark.parametrize(
    ("speeds", "noise", "advice", "changes"),
    [
        ([1, 1.1, 1.5], 0, "That is '2'.", ["n=2"]),
        ([1, 0.5, 1], 0, "Keep '0'", []),
        ([1, 0.5, 1], 0.1, "Not settled", []),
        ([1, None], 0, "Only '0' works", []),
        ([None, None], 0, "No answer", []),
    ],
)
def test_the_first_screen_advises_only_what_is_sure(speeds, noise, advice, changes):
    simulation = Simulation(plan_points(len(speeds), repeats=4))
    simulation.run(lambda n, run: speeds[n] and math.log(speeds[n]) + noise * math.sin(7 * run))
    (found,) = decisions(simulation.findings)
    assert (found.advice, found.changes, found.figure) == (advice, changes, "1.50x" * bool(changes))
    if advice == "Not settled":
        assert re.fullmatch(r"It is between \S+ slower and \S+ faster\.", found.sure[0])
    assert any("mathematics was not checked" in doubt for doubt in found.doubts) == (len(speeds) > 2)


def test_the_first_screen_says_when_the_users_own_baseline_was_not_compared():
    simulation = Simulation(plan_points(3, repeats=3))
    simulation.run(lambda n, run: None if n == 0 and run > 5 else math.log([10, 5, 7][n]))
    (found,) = decisions(simulation.findings)
    assert (
        "not set against '0', which cannot be judged. That ran at 1,000 samples/s, and this at 700"
        in found.doubts[0]
    )


@pytest.mark.parametrize("share", [0.02, 0.35])
def test_the_first_screen_says_when_a_verdict_is_from_a_busy_machine(share):
    simulation = Simulation(plan_points(2, repeats=3))
    simulation.run(lambda n, run: math.log([10, 15][n]), others_share=share)
    (found,) = decisions(simulation.findings)
    said = "Other processes took 35% of the cores, so a quiet machine may differ."
    assert (found.figure, [each for each in found.doubts if "cores" in each]) == (
        "1.50x",
        [said] * (share > 0.1),
    )


def test_the_first_screen_says_where_the_same_switch_hurts():
    plan = plan_experiment(matrix={"seq_len": [16, 32], "precision": ["fp32", "bf16"]})
    for member, rate in zip(plan.experiments[0].members, (100, 110, 100, 50), strict=True):
        store_runs(plan, member, rate, rate, rate)
    fill_probes(plan)
    (found,) = decisions(judge(StoredResults.read(plan, Store()))[0])
    assert (found.changes, found.avoid) == (
        ["precision=bf16"],
        "Slower: 'seq_len=32 precision=bf16', at 0.50x.",
    )


def test_the_first_screen_does_not_say_that_other_work_is_the_same_mathematics():
    plan = plan_experiment(variants={"a": {}, "b": {"precision": "bf16", "lr": 0.5}})
    store_runs(plan, "a", 100, 100, 100)
    store_runs(plan, "b", 200, 200, 200)
    fill_probes(plan)
    (found,) = decisions(judge(StoredResults.read(plan, Store()))[0])
    assert "mathematics held" not in " ".join(found.sure) and "computes something else" in found.doubts[0]


def fill_probes(plan):
    for job in plan.jobs.values():
        if job.kind in ("trail", "parity", "twin"):
            store_probe(plan, job)


def test_a_word_is_explained_once_in_a_text_and_not_in_code_or_a_label():
    glossary = Glossary()
    html = glossary.explained("`gemm` of 'baseline' took two Rounds <b>, from round to round.")
    assert html.count("<button") == 1 and ">Rounds</button></span> &lt;b&gt;, from round" in html
    assert [word for _, word, _ in glossary.entries()] == ["round"]


@pytest.mark.parametrize(
    ("sentence", "html"),
    [
        ("Its model's `<b>` is x's.", "Its model&#39;s <code>&lt;b&gt;</code> is x&#39;s."),
        ("'a `b` c' won", "&#39;a `b` c&#39; won"),
        ("'--a' is not -1", '<span class="whole">&#39;--a&#39;</span> is not -1'),
        ("It is `echo `date``.", "It is `echo `date``."),
    ],
)
def test_backticks_mark_code_but_a_users_own_stay(sentence, html):
    assert prose(sentence) == html
