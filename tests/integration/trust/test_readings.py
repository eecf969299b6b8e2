"""What a `command` prints: a fault gets no verdict or the right one, and an honest script keeps its own."""

import math
import random
from pathlib import Path

import pytest

from measured import measure, plan_of, printing, python
from stepbench.analysis import settling
from stepbench.analysis.judgement import judge
from stepbench.analysis.stored_results import StoredResults
from stepbench.errors import InputError
from stepbench.readers import units
from stepbench.records import Figures, RankReport, Steps
from stepbench.report.wording import conclusions
from stepbench.store import Store
from stored import rows, store_result
from sweeps import shell


def rates(values, form="ips: {:.4f}"):
    return [form.format(value) for value in values]


def running_mean(compile_s, step_s, steps=40):
    return [n / (compile_s + n * step_s) for n in range(1, steps + 1)]


def noisy(rate, spread, count=40, seed=0):
    chance = random.Random(seed)
    return [rate * math.exp(chance.gauss(0, spread)) for _ in range(count)]


def bar(seconds):
    texts = (f"{1 / each:.2f}it/s" if each <= 1 else f"{each:.2f}s/it" for each in seconds)
    return [f" 50%|##  | 5/10 [00:05<00:05,  {text}, loss=2.1]" for text in texts]


def ranks(rate, count, form="[rank{}] ips: {}"):
    return [form.format(rank, rate) for _ in range(10) for rank in range(count)]


STEADY = rates([100] * 40)
TOOK = {"metric": "took ([0-9.]+) ms"}
TIMES = rates([20] * 9, "took {} ms"), rates([40] * 9, "took {} ms")
EITHER = {"metric": "([0-9.]+)(?:it/s|s/it)"}

# The baseline's lines, the variant's, the settings of both, the variant's own, and what is expected.
NO_VERDICT = {
    "a time": (*TIMES, TOOK, {}, "give `metric_unit`"),
    "a time that only the output names": (*TIMES, {"metric": " ([0-9.]+)"}, {}, "give `metric_unit`"),
    "a running mean": (STEADY, rates(running_mean(30, 1 / 150)), {}, {}, "never settle"),
    "two running means": (*(rates(running_mean(30, s)) for s in (1, 0.67)), {}, {}, "never settle"),
    "a short running mean": (STEADY[:5], rates(running_mean(30, 0.01, 5)), {}, {}, "never settle"),
    "a running mean of two readings": (STEADY[:2], rates(running_mean(30, 1, 2)), {}, {}, "never settle"),
    "a bar that stops early": (
        bar([0.5] * 40),
        [line.replace("5/10", "1/10") for line in bar([0.08] * 3)],
        EITHER,
        {},
        "ended early",
    ),
    "devices that name the ranks": (ranks(100, 1), ranks(90, 2, "[cuda:{}] ips: {}"), {}, {}, "2 ranks"),
    "slowing down": (STEADY, rates(150 - n for n in range(40)), {}, {}, "still fall"),
    "compiling in the first reading": (STEADY, rates([0.03, *[150] * 39]), {}, {}, "`warmup_steps: 1`"),
    "an early exit": (STEADY, rates([150] * 3), {}, {}, "3 readings against 40"),
    "an early exit at ten times the rate": (STEADY, rates([1000] * 3), {}, {}, "ended early"),
    "a later exit": (STEADY, rates([200] * 12), {}, {}, "12 readings against 40"),
    "named ranks": (ranks(100, 1), ranks(90, 2), {}, {}, "`metric_scope: rank` and `devices: 2`"),
    "unnamed ranks": (STEADY, rates([90] * 80), {"devices": 1}, {"devices": 2}, "may print its own rate"),
    "too few devices": (STEADY[:10], ranks(90, 4), {}, {"metric_scope": "rank", "devices": 2}, "4 ranks"),
    "steps against samples": (STEADY, STEADY, {}, {"metric_unit": "steps/s"}, "counts steps"),
    "steps of unlike work": (*TIMES, TOOK | {"metric_unit": "ms"}, {"devices": 4}, "`samples_per_step`"),
}
JUDGED = {
    "milliseconds": (*TIMES, TOOK | {"metric_unit": "ms"}, {}, 0.5),
    "a step of four times the samples": (
        *TIMES,
        TOOK | {"metric_unit": "ms", "samples_per_step": 8},
        {"samples_per_step": 32},
        2,
    ),
    "a unit that changes": (
        ["2s/step"] * 9,
        ["500ms/step"] * 9,
        {"metric": "([0-9.]+)m?s/step", "metric_unit": "s"},
        {},
        4,
    ),
    "tqdm with both units": (bar([0.5] * 20), bar([0.8, 2.2] * 10), EITHER, {}, 1 / 3),
    "tqdm with one unit": (bar([0.5] * 20), bar([0.8, 2.2] * 10), {"metric": "([0-9.]+)it/s"}, {}, 1 / 3),
    "tqdm as a time": (
        bar([2] * 20),
        bar([0.5] * 20),
        {"metric": "([0-9.]+)s/it", "metric_unit": "s"},
        {},
        4,
    ),
    "each rank's rate": (STEADY[:10], ranks(90, 2), {}, {"metric_scope": "rank", "devices": 2}, 1.8),
    "ranks that print one after the other": (
        rates([1, *[100] * 9]),
        [f"rank {rank} ips: {rate}" for rank in (0, 1) for rate in (1, *[90] * 9)],
        {"warmup_steps": 1},
        {"metric_scope": "rank", "devices": 2},
        1.8,
    ),
    "ranks that each print the total": (STEADY[:10], ranks(180, 2), {"metric_scope": "global"}, {}, 1.8),
    "noise": (rates(noisy(100, 0.25)), rates(noisy(150, 0.25)), {}, {}, 1.5),
    "a stall in every tenth step": (STEADY, rates([*[200] * 9, 200 / 11] * 4), {}, {}, 1),
    "the same slow start in both": (rates([20, *[100] * 39]), rates([30, *[150] * 39]), {}, {}, 1.5),
    "a warm-up that is left out": (STEADY, rates([0.03, *[150] * 39]), {"warmup_steps": 1}, {}, 1.5),
    "a bar that is faster and prints less": (bar([0.5] * 40), bar([0.05] * 4), EITHER, {}, 10),
    "an epoch of larger steps": (
        STEADY,
        rates([150] * 5),
        {"samples_per_step": 8},
        {"samples_per_step": 64},
        1.5,
    ),
    "a variant that runs for longer": (STEADY, rates([150] * 400), {}, {}, 1.5),
    "a time beside the rate": (STEADY, rates([150] * 40, "time: 3 ms, ips: {} ms/step: 8"), {}, {}, 1.5),
    "a rate per GPU beside it": (STEADY, [f"ips: 150 tokens/s/gpu: {n}" for n in range(40)], {}, {}, 1.5),
    "an earlier loss at the end": (
        STEADY,
        [*rates([150] * 40, "loss 2 ips: {}"), "prev_loss=inf"],
        {},
        {},
        1.5,
    ),
    "losses that are not training's": (
        STEADY,
        ["loss: nan", *rates([150] * 40, "best_loss: inf, val loss nan, loss=2.5, ips: {}")],
        {},
        {},
        1.5,
    ),
}


@pytest.mark.parametrize("case", NO_VERDICT)
def test_what_cannot_be_read_as_speed_gets_no_verdict_and_a_message(case):
    first, second, settings, own, message = NO_VERDICT[case]
    found = printing({"a": first, "b": second}, own={"b": own}, **settings)
    assert found["b"].verdict is None and not any(row.recommended for row in found.values())
    assert message in found["b"].objection.why and message in "".join(found["b"].notes)


@pytest.mark.parametrize("case", JUDGED)
def test_what_can_be_read_is_read_right(case):
    first, second, settings, own, speedup = JUDGED[case]
    found = printing({"a": first, "b": second}, own={"b": own}, **settings)
    assert found["a"].verdict == "baseline"
    assert found["b"].speedup.ratio == pytest.approx(speedup, rel=1e-3)


def test_a_step_time_becomes_samples_per_second():
    row = printing({"a": TIMES[0]}, **TOOK, metric_unit="MS", samples_per_step=8)["a"]
    assert (row.samples_per_s, row.step_ms) == pytest.approx((400, 20))


def test_a_misread_figure_is_not_shown_and_the_conclusions_say_why():
    printing({"a": TIMES[0], "b": TIMES[1]}, **TOOK)
    (findings,) = judge(StoredResults.read(Store().latest_plan(), Store()))
    assert [row.samples_per_s for row in findings.rows] == [None, None]
    assert conclusions(findings)[1].startswith("'b' gets no verdict: `metric` looks like a time")


def test_a_baseline_that_ends_early_makes_nothing_slower():
    found = printing({"a": rates([300] * 3), "b": STEADY})
    assert "ended early" in found["a"].objection.why and found["b"].speedup is None


@pytest.mark.parametrize(
    "line",
    [
        "loss nan",
        "train/loss=NaN",
        "Loss: tensor(nan)",
        "lm loss: inf |",
        "{{'loss': np.float32(nan)}}",
        "loss Array(nan, dtype=float32)",
        "| loss | nan |",
        "Loss (avg): nan",
        "loss=[nan]",
        "loss_weight: 1.0 train_loss: nan",
        "{{'loss': 0.0, 'grad_norm': nan}}",
    ],
)
def test_a_script_whose_loss_is_nan_has_diverged(line):
    found = printing({"a": STEADY, "b": rates([150] * 40, line + " ips: {}")}, repeats=1)
    assert (found["b"].status, found["b"].samples_per_s) == ("diverged", None)


def test_no_round_is_spent_on_a_point_without_a_verdict():
    # Its level differs from run to run, so it would never be settled.
    script = (
        "echo >> {n}.count; for i in $(seq {n}); do echo ips: $((100 + $(wc -l < {n}.count) % 2 * 50)); done"
    )
    found = measure(plan_of(repeats="auto", settings=shell(script, writes="."), matrix={"n": [40, 3]}))
    assert len(found["n=3"].runs) == 1 and len(found["n=40"].runs) == 3


@pytest.mark.parametrize(
    ("metric", "readings", "message"),
    [
        ("took ([0-9.]+) ms", [20] * 9, "looks like a time"),
        ("ips: ([0-9.]+)", running_mean(30, 0.01), "never settle"),
    ],
)
def test_runs_of_the_first_release_are_held_to_the_same(metric, readings, message):
    plan = plan_of(settings={"command": ["train"], "metric": metric})
    for job in plan.jobs.values():
        steps = Steps(0, samples_per_s=readings)
        store_result(plan, job, figures=Figures(20), ranks=[RankReport(0, steps=steps)], format_version=1)
    assert message in rows(plan)["baseline"].objection.why
    assert "did not check that what a command printed is its speed" in rows(plan)["baseline"].notes[0]


@pytest.mark.parametrize(
    ("metric", "is_time"),
    [
        (r"step_time=(\d+\.\d+)", True),
        (r"elapsed time per iteration \(ms\): ([0-9.]+)", True),
        (r"iter \d+: loss \S+, time ([0-9.]+)ms", True),
        (r"dt: (\S+)", True),
        (r"step ([0-9]+) ns", True),
        (r"wall=(\S+)", True),
        (r"Batch \(t\): (\S+)", True),
        (r"([0-9.]+)\s*s/it", True),
        (r"sec/batch: (\S+)", True),
        (r"speed: ([0-9.]+) ms/step", True),
        (r"batch_cost: (?P<cost>[0-9.]+)", True),
        (r"ips: ([0-9.]+)", False),
        (r"([0-9.]+) samples/s", False),
        (r"time: \S+ throughput: (\S+)", False),
        (r"train_samples_per_second': ([0-9.]+)", False),
        (r"Steps/Sec: (\S+)", False),
        (r"took \d+ ms, ([0-9.]+) img/s", False),
        (r"tokens (\d+)", False),
        (r"([0-9.]+)(?:it/s|s/it)", False),
    ],
)
def test_a_pattern_looks_like_a_time_by_the_words_beside_its_group(metric, is_time):
    assert units.pattern_looks_like_time(metric) == is_time


@pytest.mark.parametrize("count", [3, 5, 10, 40, 200])
@pytest.mark.parametrize("spread", [0.02, 0.3])
def test_noise_is_not_taken_for_a_trend(count, spread):
    runs = [settling.trend(noisy(100, spread, count, seed)) for seed in range(300)]
    assert not any(abs(sum(runs[first : first + 3])) == 3 for first in range(0, 300, 3))


RESUMING = """
import sys, pathlib
saved = pathlib.Path(sys.argv[1], "{}")
start = int(saved.read_text()) if saved.exists() else 0
{}
for step in range(20):
    print("ips:", 100 + start)
saved.write_text(str(start + 20))
"""
SAYS_SO = "start and print('Resuming from step', start)"


@pytest.mark.parametrize(
    ("name", "says"), [("last.ckpt", ""), ("epoch_3.pt", ""), ("pytorch_model.bin", ""), ("state", SAYS_SO)]
)
def test_runs_resume_from_each_other_only_under_writes_and_then_get_no_verdict(name, says):
    settings = python(RESUMING.format(name, says), ".", "{n}")
    assert measure(plan_of(settings=settings, matrix={"n": [1, 2]}))["n=2"].verdict == "same"
    for row in measure(plan_of(settings=settings | {"writes": "."}, matrix={"n": [1, 2]})).values():
        assert row.verdict is None and name in row.objection.why and "{run_dir}" in row.objection.why


def test_a_program_that_says_it_resumed_is_believed():
    script = "mkdir seen 2> /dev/null || echo resumed from step 20; echo ips: {n}"
    found = measure(plan_of(settings=shell(script, writes="."), matrix={"n": [100, 200]}))
    assert all("resumed from a checkpoint" in row.objection.why for row in found.values())


def test_runs_that_all_start_from_one_checkpoint_are_judged():
    script = "echo resumed from step 20; echo ips: {n}"
    assert measure(plan_of(settings=shell(script), matrix={"n": [100, 200]}))["n=200"].verdict == "faster"


def test_fine_tuning_that_reuses_its_tokenised_data_is_judged():
    source = RESUMING.format("train_tokens.bin", "start = 0; print('Loading checkpoint pretrained.dat')")
    assert (
        measure(plan_of(settings=python(source, ".", "{n}"), matrix={"n": [1, 2]}))["n=2"].verdict == "same"
    )


def test_each_run_has_an_empty_folder_of_its_own():
    settings = python(RESUMING.format("last.ckpt", SAYS_SO), "{run_dir}", "{n}")
    found = measure(plan_of(settings=settings, matrix={"n": [1, 2]}))
    assert found["n=2"].verdict == "same" and not found["n=2"].notes
    assert [path.read_text() for path in Path("results").rglob("last.ckpt")] == ["20"] * 4


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("metric_unit", "samples/s"),
        ("metric_unit", "MS"),
        ("metric_scope", "epoch"),
        ("samples_per_step", "032"),
        ("devices", "0,1"),
        ("run_dir", "out"),
    ],
)
def test_a_placeholder_with_the_name_of_a_setting_of_ours_keeps_its_meaning(name, value):
    plan = plan_of(
        settings={"command": ["echo", "ips: 5,", f"{{{name}}}"], "metric": "ips: (.)", name: value}
    )
    (point,) = plan.points.values()
    assert point.argv[-1] == value
    assert measure(plan)["baseline"].samples_per_s == 5


def test_a_count_that_fills_a_placeholder_also_scales_the_figure():
    settings = shell("echo ips: 5 {devices}", metric_scope="rank", devices=4)
    assert measure(plan_of(settings=settings))["baseline"].samples_per_s == 20


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"metric": "(x)", "metric_unit": "msec"}, "metric_unit: unknown value 'msec'"),
        ({"metric": "(x)", "metric_scope": "rank"}, "needs `devices`"),
        ({"metric": "(x)", "samples_per_step": 0}, "samples_per_step: should be greater than 0"),
        ({"log_format": "dit", "metric_unit": "ms"}, "`metric_unit` belongs to `metric`"),
    ],
)
def test_a_wrong_setting_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        plan_of(settings={"command": ["true"], **settings})
