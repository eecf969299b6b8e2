import pytest

from stepbench.analysis import utilisation
from stepbench.readers import figures
from stepbench.records import RankReport, Steps, Work
from stored import rows, store_runs
from sweeps import plan_experiment


@pytest.fixture
def plan():
    return plan_experiment(variants={"a": {}, "b": {"precision": "bf16"}, "c": {"precision": "fp16"}})


def test_a_runs_throughput_is_all_work_over_the_slowest_ranks_time():
    ranks = [
        RankReport(rank, steps=Steps(1, [1] * 5), window_s=seconds, work=Work(40, 800, {"tokens": 100}))
        for rank, seconds in enumerate([1, 2])
    ]
    found = figures.of_ranks(ranks)
    assert (found.samples_per_s, found.step_ms, found.rates, found.flops_per_sample) == (
        40,
        500,
        {"tokens": 100},
        20,
    )


@pytest.mark.parametrize(("late_ms", "flagged"), [(10.5, False), (13, True)])
def test_drift_inside_the_window_is_flagged(late_ms, flagged):
    ranks = [RankReport(0, steps=Steps(1, [90] + [10] * 5 + [late_ms] * 5), window_s=1, work=Work(10))]
    assert bool(figures.warnings(ranks, figures.of_ranks(ranks))) is flagged


def test_drift_in_one_run_of_three_is_taken_for_noise(plan):
    store_runs(plan, "a", 100, 101, 99, warnings=[figures.DRIFTED])
    store_runs(plan, "b", 200, 202, 198)
    store_runs(plan, "b", 200, warnings=[figures.DRIFTED])
    assert [row.notes for row in rows(plan).values()][:2] == [[figures.DRIFTED], []]


def test_the_first_sound_point_stands_in_for_a_failed_baseline(plan):
    store_runs(plan, "a", "oom", "oom", "oom")
    store_runs(plan, "b", 100, 101, 99)
    store_runs(plan, "c", 200, 202, 198)
    found = rows(plan)
    assert [row.verdict for row in found.values()] == [None, "baseline", "faster"]
    assert found["c"].speedup.ratio == pytest.approx(2)
    assert found["b"].notes == ["stands in as the baseline, since 'a' ran out of memory"]


def test_a_point_that_crashes_once_is_not_ok_and_gets_no_verdict(plan):
    store_runs(plan, "a", 100, 101, 99)
    store_runs(plan, "b", 200, "crashed", 198)
    assert [(row.status, row.verdict) for row in rows(plan).values()][1:] == [
        ("crashed", None),
        ("pending", None),
    ]


def test_skipped_updates_get_no_verdict(plan):
    store_runs(plan, "a", 100, 101, 99)
    store_runs(plan, "c", 200, 202, 198, figures={"skipped_share": 0.1})
    assert rows(plan)["c"].verdict is None


def test_another_day_or_host_is_flagged(plan):
    store_runs(plan, "a", 100, 101, 99)
    store_runs(plan, "b", 100, 101, 99, started="2026-01-03T10:00:00.000+00:00")
    store_runs(plan, "c", 100, 101, 99, host="b")
    assert "another day" in rows(plan)["b"].notes[0]
    assert "another host" in rows(plan)["c"].notes[0]


def test_mfu_is_against_the_dense_peak_of_the_precision(plan):
    store_runs(plan, "b", 580, device="NVIDIA A100-SXM4-80GB", figures={"flops_per_sample": 0.241e12})
    assert utilisation.mfu(rows(plan)["b"]) == pytest.approx(0.45, abs=0.005)


def test_scaling_is_measured_within_each_series_from_its_fewest_ranks():
    plan = plan_experiment(
        settings={"global_batch": 8}, matrix={"devices": [2, 8], "precision": ["fp32", "bf16"]}
    )
    for label, rate in zip(rows(plan), [100, 200, 360, 400], strict=True):
        store_runs(plan, label, rate)
    assert [row.scaling_efficiency for row in rows(plan).values()] == pytest.approx([1, 1, 0.9, 0.5])


def test_a_run_that_skipped_every_timed_update_has_diverged():
    steps = Steps(1, [1] * 3, [2.0] * 3, skipped=[False, True, True])
    assert figures.finding([RankReport(0, steps=steps)]).status == "diverged"
