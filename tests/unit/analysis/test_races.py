"""From curves to times, and from times to verdicts."""

import math
from pathlib import Path

import msgspec
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from msgspec.structs import replace

from races import curve, race
from stepbench.analysis.race import crossing, objections
from stepbench.analysis.race.crossing import Finish
from stepbench.analysis.race.results import RaceResult, seed_pairs, speedup_of
from stepbench.analysis.statistics import ALPHA_OF_A_LOOK, TestConfig
from stepbench.errors import InputError
from stepbench.readers import race_metric
from stepbench.records import Curve, Plan, RaceSetup, Result, load
from stepbench.report.phrases import brief
from stepbench.store import Store
from stepbench.worker.race.loss_form import form_of
from stored import store_runs
from sweeps import plan_experiment


def test_a_clean_curve_crosses_where_its_formula_says():
    clean = curve(np.random.default_rng(0), luck=0, noise=0)
    found = crossing.finish_of(clean, crossing.window_of(clean, []), 2, False)
    assert found.samples == pytest.approx(3000, rel=0.01) and found.steps == pytest.approx(187.5, rel=0.01)


def test_the_noise_of_a_small_batch_does_not_get_it_there_sooner():
    random = np.random.default_rng(0)
    samples = {
        batch: np.mean(
            [
                crossing.finish_of(
                    curve(random, batch=batch, step_s=batch / 1600, luck=0), 128, 2, False
                ).samples
                for _ in range(40)
            ]
        )
        for batch in (2, 64)
    }
    assert samples[2] == pytest.approx(samples[64], rel=0.03)


def test_a_printed_metric_is_reached_at_the_first_reading_that_shows_it():
    accuracy = Curve([80, 97, 96, 98], [1, 2, 3, 4], [10, 20, 30, 40], [1, 2, 3, 4], 4)
    assert crossing.finish_of(accuracy, 0, 97, True) == Finish(2, 20, 2)
    assert crossing.default_level(accuracy, 0, True) == 97
    assert not crossing.finish_of(accuracy, 0, 99, True).has_reached


def test_faster_steps_that_learn_slowly_lose_and_slower_steps_that_learn_fast_win():
    assert race(0, step_s=0.007, learning=0.3)[0].verdict == "slower"
    assert race(0, step_s=0.013, learning=3)[0].verdict == "faster"


def test_seeds_alone_rarely_give_a_verdict_though_some_runs_are_censored():
    found = [race(seed) for seed in range(40)]
    assert sum(each.verdict in ("faster", "slower") for each, _ in found) <= 2
    assert sum(bool(censored) for _, censored in found) >= 10


def judged(ours, theirs, can_still_reach=True):
    """Each side has the times of its seeds, with None for a run that had not got there at 10 s."""

    def finish(seconds):
        return Finish(seconds, None, None) if seconds else Finish(10, None, None, False, can_still_reach)

    sides = (RaceResult(1, 0, dict(enumerate(map(finish, times)))) for times in (ours, theirs))
    return speedup_of(list(seed_pairs(*sides).values()), TestConfig())


@pytest.mark.parametrize("can_still_reach", [True, False])
def test_no_figure_rests_on_a_time_that_was_not_measured(can_still_reach):
    never = judged([None] * 3, [5] * 3, can_still_reach)
    assert (never.figure, never.high) == (None, pytest.approx(0.5))
    assert brief(never) == "slower (up to 0.50)"
    assert judged([2, None, None], [5] * 3, can_still_reach).figure is None
    assert judged([2, 2.5, None], [5] * 3, can_still_reach).figure == 2


def test_a_run_that_never_gets_there_opens_the_interval_on_its_side():
    never = judged([None] * 3, [5, 5.1, 4.9])
    assert (never.verdict, never.low, never.is_settled) == ("slower", 0, True)
    assert (judged([5, 5.1, 4.9], [None] * 3).verdict, judged([5, 5, 5], [8, 9, None]).high) == (
        "faster",
        math.inf,
    )
    assert [judged([1] * n + [None], [5] * (n + 1)).verdict for n in (4, 11)] == ["inconclusive", "faster"]
    assert judged([None] * 3, [None] * 3).verdict == "inconclusive"


LOGITS, LABELS = torch.randn(4, 10, requires_grad=True), torch.arange(4)


@pytest.mark.parametrize(
    ("loss", "reason"),
    [
        (lambda: F.nll_loss(F.log_softmax(LOGITS * 2, -1), LABELS), None),
        (lambda: sum(F.cross_entropy(LOGITS[n : n + 2], LABELS[n : n + 2]) for n in (0, 2)) / 2, None),
        (lambda: F.cross_entropy(LOGITS, LABELS, label_smoothing=0.1), "label smoothing"),
        (lambda: (F.cross_entropy(LOGITS, LABELS) + F.cross_entropy(LOGITS, LABELS.flip(0))) / 2, "mixup"),
        (lambda: F.cross_entropy(LOGITS, torch.full((4, 10), 0.1)), "soft targets"),
        (lambda: F.cross_entropy(LOGITS[:, :5], LABELS), "over 5 classes"),
    ],
)
def test_training_losses_are_compared_only_if_they_are_one_function(loss, reason):
    ours, theirs = (
        Curve([], [], [], [], 1, loss_form=form_of(each))
        for each in (loss(), F.cross_entropy(LOGITS, LABELS))
    )
    said = next(objections.to_its_loss([ours], [theirs], "a"), None)
    assert said is reason or reason in said


def test_a_summed_loss_and_seeds_that_change_nothing_get_no_verdict():
    plain = replace(curve(np.random.default_rng(0)), first_loss=5)
    assert "first loss is 80" in next(objections.to_its_loss([replace(plain, first_loss=80)], [plain], "a"))
    assert "the same curve" in next(objections.to_its_own([plain, plain]))


@pytest.mark.parametrize(
    ("metric", "printed", "values", "is_higher"),
    [
        ("val_loss", "step 5: train loss 2.5, val loss 2.75\n", [2.75], False),
        ("loss", "{'eval_loss': 3.0, 'loss': '1e-2'}\r\n", [0.01], False),
        ("eval_accuracy", "é\r\x1b[1m{'eval_accuracy': 0.9}\x1b[0m\n", [0.9], True),
        (r"Accuracy: (\d+)/", "Average loss: 0.1, Accuracy: 9870/10000\n", [9870], True),
        ("Acc@1", " * Acc@1 71.5 Acc@5 90.0\n", [71.5], True),
        ("quality:", "quality: -3.\n", [-3], None),
    ],
)
def test_a_metric_is_found_by_its_name_or_by_an_expression(metric, printed, values, is_higher):
    Path("log").write_text(printed, newline="")
    assert [value for _, value in race_metric.readings(Path("log"), race_metric.pattern_of(metric))] == values
    assert race_metric.is_higher_better(metric) is is_higher


@pytest.mark.parametrize(
    ("keys", "error"),
    [
        ({"metric": "val loss"}, "give a `target` too"),
        ({"target": 1, "metric": "quality"}, "whether higher is better"),
        ({"target": "soon"}, "target"),
        ({"target": 1, "search": "auto"}, "both `target` and `search`"),
    ],
)
def test_a_race_that_cannot_be_run_says_why(keys, error):
    with pytest.raises(InputError, match=error):
        plan_experiment(**keys)


def test_runs_are_reused_under_another_target_or_budget_and_never_for_a_plain_sweep():
    plain, first, other, longer = (
        set(plan_experiment(**keys).points)
        for keys in ({}, {"target": 1}, {"target": "baseline", "budget": "1h"}, {"target": 1, "length": "1h"})
    )
    assert first == other and not first & (plain | longer)


def test_a_point_that_diverges_is_slower_though_the_baseline_gets_there_only_at_its_end():
    lost = judged([None] * 3, [10, 10, 8], can_still_reach=False)
    assert (lost.verdict, lost.figure, lost.high) == ("slower", None, pytest.approx(1))
    assert brief(lost) == "slower (under 1)"
    assert judged([None] * 3, [10, 10, 8]).verdict == "inconclusive"  # Those were only cut short.


def test_a_reading_is_placed_at_its_number_and_two_metrics_of_one_name_are_refused():
    Path("log").write_text("epoch 1 ....... Accuracy (%): 90\n")
    assert list(race_metric.readings(Path("log"), race_metric.pattern_of("Accuracy (%)"))) == [(31, 90)]
    Path("log").write_text("train accuracy 0.9, test accuracy 0.8\n")
    with pytest.raises(InputError, match="'test' and 'train'"):
        list(race_metric.readings(Path("log"), race_metric.pattern_of("accuracy")))


def test_schedules_of_unlike_lengths_are_not_compared_half_way():
    random = np.random.default_rng(0)
    long, short = (replace(curve(random), total_steps=steps) for steps in (4000, 1000))
    assert "0.25 times as long" in next(objections.to_its_schedule(short, long, "a"))
    assert not list(objections.to_its_schedule(replace(curve(random, batch=64), total_steps=1000), long, "a"))
    assert not list(
        objections.to_its_schedule(*(replace(each, ending="finished") for each in (short, long)), "a")
    )


def test_a_seed_in_which_neither_gets_there_tells_nothing():
    assert judged([5, None, None], [5.02, None, None]).is_open
    found = judged([2] * 8 + [None] * 12, [4] * 8 + [None] * 12)
    assert (found.figure, found.low, found.high) == pytest.approx((2, 2, 2))


def test_a_baseline_that_diverges_once_does_not_hide_a_clear_lead():
    assert judged([2.5] * 5, [5, 5.1, 4.9, 5, None], can_still_reach=False).verdict == "faster"
    assert judged([None] * 9 + [5], [5.1] * 10, can_still_reach=False).verdict == "slower"


def test_equal_points_that_often_diverge_rarely_get_a_verdict():
    random = np.random.default_rng(0)

    def side():
        finishes = (Finish(random.lognormal(1, 0.1), None, None, random.random() < 0.5) for _ in range(8))
        return RaceResult(1, 0, dict(enumerate(finishes)))

    races = [list(seed_pairs(side(), side()).values()) for _ in range(400)]
    test = TestConfig(alpha=ALPHA_OF_A_LOOK)
    verdicts = [{speedup_of(pairs[:look], test).verdict for look in (3, 5, 8)} for pairs in races]
    assert sum(bool(each & {"faster", "slower"}) for each in verdicts) < 0.03 * len(races)


def test_a_race_that_format_3_stored_with_a_course_opens_as_a_race():
    plan = msgspec.to_builtins(plan_experiment(target=1)) | {"format_version": 3}
    for point in plan["points"].values():
        del point["race_setup"]
        point["course"] = {"length_s": 60, "metric": ""}
    Path("plan.json").write_bytes(msgspec.json.encode(plan))
    assert {point.race_setup for point in load(Path("plan.json"), Plan).points.values()} == {RaceSetup(60)}


def test_runs_that_format_3_stored_without_a_seed_keep_their_own_seeds():
    store_runs(plan := plan_experiment(target=1, repeats=3), "baseline", 1, 2, 3)
    seeds = []
    for job in (each for each in plan.jobs.values() if each.kind == "run"):
        result = msgspec.to_builtins(Store().latest(job).result)
        result |= {"format_version": 3, "round": {"id": job.id}, "curve": Curve([], [], [], [], 1)}
        Path("result.json").write_bytes(msgspec.json.encode(result))
        seeds.append(load(Path("result.json"), Result).round.seed)
    assert seeds == [1, 2, 3]
