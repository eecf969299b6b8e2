"""What the report's cards and questions say, and what they must not leave out."""

import html
import re
from typing import get_args

import pytest
from matplotlib.image import imread

from stepbench.analysis.judgement import judge
from stepbench.analysis.judgement.steps import settle
from stepbench.analysis.row import Note
from stepbench.analysis.statuses import what_happened
from stepbench.analysis.stored_results import StoredResults
from stepbench.analysis.why import why
from stepbench.records import Kernel, Parity, Profile, Status
from stepbench.report import numbers, wording
from stepbench.report.build import Writer
from stepbench.report.pages import failures, questions, report
from stepbench.report.pages.decisions import decisions
from stepbench.report.pages.glossary import Glossary
from stepbench.report.pages.points import Points
from stepbench.report.plots.figure import Canvas, Plot, style
from stepbench.store import Store
from stepbench.worker.protocol import SAYS_NOTHING
from stored import fill, findings_of, rows, store_result, store_runs
from sweeps import plan_config, plan_experiment, supervise
from traces import write_dllogger, write_trace


def page_of(plan):
    """Writes the page without its plots."""
    (writer := Writer(StoredResults.read(plan, Store()), judges=True)).tables()
    report.write(writer.stored, writer.findings, [{} for _ in writer.findings], 0, 0)
    return html.unescape(Store().report.read_text())


def imported(**imports):
    plan = plan_config({"imports": imports, "machine_card": False})
    for job in plan.jobs.values():
        supervise(plan, job)
    return plan


def test_what_is_recommended_comes_before_what_is_not_settled():
    two = {"workload": "fake", "variants": {"a": {"n": 0}, "b": {"n": 1}}}
    other = {"workload": "fake", "variants": {"c": {"n": 2}, "d": {"n": 3}}}
    plan = plan_config({"repeats": 3, "experiments": {"open": two, "settled": other}})
    for label, rates in {"a": (9, 10, 11), "b": (11, 9, 10), "c": (10, 10, 10), "d": (20, 20, 20)}.items():
        store_runs(plan, label, *rates)
    assert re.findall(r'<h3><a href="[^"]*">(\w+)', page_of(plan)) == ["settled", "open"]


def test_a_faster_point_that_is_not_recommended_has_the_reason_beside_it():
    plan = plan_experiment("fake", variants={"a": {"n": 0}, "b": {"n": 1}})
    metrics = {"overlap_speedup": 1.1, "overlap_ceiling": 1.2}
    store_runs(plan, "a", 100, 100, 100, figures={"metrics": metrics})
    store_runs(plan, "b", 186, 186, 186, figures={"metrics": metrics}, warnings=[f"this {SAYS_NOTHING}"])
    (found,) = decisions(findings := findings_of(plan))
    assert (found.advice, found.reason) == ("Faster, but not recommended", f"This {SAYS_NOTHING}.")
    beyond = "at most 1.20x here, so the rest of its 1.86x has another cause"
    assert found.reason not in found.doubts and beyond in " ".join(found.doubts)
    notes = Points(findings, "e").notes()
    assert [row.label for row in notes] == ["b"] and beyond in notes[findings.rows[1]][-1]


def test_a_switch_that_failed_parity_elsewhere_is_the_reason_for_no_recommendation():
    fill(plan := plan_experiment(variants={"a": {}, "b": {"precision": "bf16"}}))
    note = Note("doubted_switch", "never recommended: precision has not passed parity in another point")
    settle((findings := findings_of(plan)).rows[1], recommended=False, typed_notes=(note,))
    (found,) = decisions(findings)
    assert found.reason == "Never recommended: precision has not passed parity in another point."


def test_what_parity_left_out_is_listed_as_not_checked():
    plan = plan_experiment("fake", variants={"a": {"n": 0}, "b": {"n": 1}})
    store_runs(plan, "a", 100, 100, 100)
    store_runs(plan, "b", 200, 200, 200)
    held = Parity("pass", "", seen="in its first 25 steps. Later steps were not checked")
    settle((findings := findings_of(plan)).rows[1], parity=held)
    (found,) = decisions(findings)
    assert found.sure[-1] == "The mathematics held in its first 25 steps."
    assert found.doubts == ["Later steps were not checked."]


@pytest.mark.parametrize(
    ("outcomes", "where"),
    [
        (["crashed"], ["its only run"]),
        (["crashed"] * 3, ["all 3 runs"]),
        ([100, "crashed", 100], ["1 of 3 runs"]),
        (["oom", "crashed"], ["1 of 2 runs, none of which worked"] * 2),
    ],
)
def test_a_failure_says_how_many_runs_it_ended(outcomes, where):
    store_runs(plan := plan_experiment("fake", variants={"a": {}}), "a", *outcomes)
    assert [each.where for each in failures.of_row(rows(plan)["a"], "")] == where


@pytest.mark.parametrize("status", [*get_args(Status), "pending"])
def test_every_status_has_words_for_a_sentence_and_explains_itself(status):
    assert what_happened(status) not in ("ok", "oom", "timeout", "no_effect")
    assert "<button" in Glossary().tag(status) or status == "ok"


@pytest.mark.parametrize(
    ("profile", "reason"),
    [([], "no profile was recorded. Add `profile: [torch]`"), (["torch"], "pass of 'b' ran out of memory")],
)
def test_a_recommended_gain_without_a_profile_says_why_it_is_not_explained(profile, reason):
    plan = plan_experiment(variants={"a": {}, "b": {"precision": "bf16"}}, profile=profile)
    fill(plan)
    for job in (job for job in plan.jobs.values() if job.profiler):
        store_result(plan, job, "oom")
    lead = questions.featured(findings := findings_of(plan))
    assert lead.recommended and reason in questions.why_it_differs(lead, findings).text


def test_a_difference_that_is_not_confirmed_is_given_no_cause():
    plan = plan_experiment(variants={"a": {}, "b": {"precision": "bf16"}}, profile="torch")
    fill(plan, kernels=2)
    store_runs(plan, "b", 700, 1100, 1500)
    lead = questions.featured(findings := findings_of(plan))
    assert "may differ only by noise" in questions.why_it_differs(lead, findings).text


def test_each_setting_and_each_download_can_be_told_from_the_others():
    variants = {"a+b": {}, "A-B": {"precision": "bf16", "batch": 2}}
    fill(plan := plan_experiment(variants=variants, profile="torch"), kernels=2)
    names = [name.lower() for name in re.findall(r'download="([^"]*)"', page_of(plan))]
    assert sum(name.startswith("experiment-1-a_b-kernels") for name in names) == 2
    assert len(set(names)) == len(names)
    columns = Points(findings_of(plan), "e").settings().columns
    precision, batch = (columns[f"set.{name}"].meaning for name in ("precision", "batch"))
    assert precision.endswith(". It should change only the speed.")
    assert batch.endswith(". It changes what is computed.")


def test_one_all_reduce_under_two_names_is_one_change():
    old = write_trace("old.json", [("sgemm", 0, 5000, 7), ("ncclKernel_AllReduce", 5000, 15_000, 8)], 30_000)
    new = write_trace("new.json", [("sgemm", 0, 3000, 7), ("ncclDevKernel_Generic", 3000, 15_100, 8)], 30_000)
    found = rows(imported(old={"profile": old}, new={"profile": new, "against": "old"}))
    changes = why(found["new"], found["old"]).kernels
    assert [(each.name, each.change_ms) for each in changes] == [
        ("sgemm", -2),
        ("communication, under other names", 0.1),
    ]


def test_an_imports_card_has_the_throughput_the_device_and_the_idle_time():
    trace = {"profile": write_trace("a.json", [("sgemm", 0, 12, 7), ("sgemm", 88, 12, 7)], 100)}
    plan = imported(a=trace, b=trace | {"steps": 1}, log={"log": write_dllogger("a.log", 1, 50)})
    (found,) = decisions(judge(StoredResults.read(plan, Store()))[0])
    assert found.gains[:2] == [
        "'log' ran at 50.00 samples/s.",
        "'a' is a profile from a GPU, with steps of 0.1000 ms. The device is idle for 76% of the profile.",
    ]
    assert "CPUs" not in page_of(plan)


def test_the_slow_rank_of_a_cpu_sweep_is_named():
    plan = plan_experiment(variants={"a": {"devices": 2, "device": "cpu"}}, profile="torch")
    store_runs(plan, "a", 100, 100, 100)
    profiles = [
        Profile("kineto", kernels, steps=1, rank=rank, on_cpu=True)
        for rank, kernels in enumerate(
            [Kernel("aten::mm", 1, own_ms * 10**6), Kernel("gloo:all_reduce", 1, (31 - own_ms) * 10**6)]
            for own_ms in (10, 30)
        )
    ]
    (job,) = (job for job in plan.jobs.values() if job.profiler)
    store_result(plan, job, profiler="torch", profiles=profiles)
    said = "In the profile, the others wait for rank 1, 20.00 ms a step. It computes 20.00 ms longer."
    assert said in wording.conclusions(findings_of(plan))[-1]


@pytest.mark.parametrize(
    ("value", "text"), [(-3.553e-15, "0"), (3e-15, "0"), (2e-5, "+0.000020"), (-1234.5678, "-1,235")]
)
def test_a_time_has_no_exponent(value, text):
    assert numbers.signed(value) == text


def test_no_label_is_cut_off_at_a_plots_edge(tmp_path):
    with style():
        (sheet := Canvas(1.0)).axes.plot([0, 100_000], [0.00012, 0.000125])
        sheet.axes.set(ylabel="the validation loss of a long name", xlim=(0, 100_000))
        Plot("wide", "", sheet.figure).save(tmp_path, "a")
    pixels = imread(tmp_path / "a-wide.png")
    assert all((edge == 1).all() for edge in (pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]))
