"""From planted steps to a verdict. Each right value is what the whole run's own clock would show."""

import random
from types import SimpleNamespace

import pytest

from stepbench.analysis import pairing, turns, units, whole_run
from stepbench.programs import chores, worker_reports
from stepbench.programs.script_samples import count_samples
from stepbench.programs.surveys import survey_of
from stepbench.programs.window import window_of
from stepbench.readers import figures
from stepbench.records import Round
from stepbench.report import wording
from stepbench.report.wording import conclusions, remarks
from stepbench.worker.protocol import BatchSource, LookAhead, Step, WorkerReport
from stored import findings_of, store_result
from sweeps import plan_experiment

WARMUP, REAL = 5, 200


def plain(number):
    return Step(20, samples=4, shape=[4, 8])


def every(period, ms, **marks):
    """The steps of a run with a chore."""
    return lambda number: Step(20 + ms, 4, shape=[4, 8], **marks) if number % period == 0 else plain(number)


def surveyed(step_of, seen, has_ended=True, declared=None, tail=None):
    """Fast-forward takes 19 ms off a step, but for a few after each doubling."""
    later = [step_of(number) for number in range(REAL, seen)]
    for number, step in enumerate(later, REAL):
        if (number // REAL).bit_count() > 1 or number % REAL > 9:
            step.ms, step.replayed_calls = step.ms - 19, 1
    ahead = LookAhead(0, later, (tail or Step()) if has_ended else None, declared)
    return report_of(step_of, WARMUP, REAL, began_s=10, ahead=ahead)


def report_of(step_of, warmup, end, **more):
    steps = [step_of(number) for number in range(end)]
    return WorkerReport(device="cpu", warmup=warmup, steps=steps, batches=BatchSource("Net"), **more)


def ranks_of(report, survey):
    window = window_of([report], survey)
    samples, samples_of = count_samples([report], window.kept, None)
    ranks = worker_reports.rank_reports([report], window, samples_of)
    ranks[0].samples, ranks[0].survey = samples, survey if report.ahead else None
    return ranks


def of_a_later_run(step_of, survey):
    return figures.of_ranks(ranks_of(report_of(step_of, survey.warmup, survey.warmup + 30), survey))


@pytest.mark.parametrize(
    ("kind", "step_of"),
    [
        ("evaluation", every(3, 120, evaluation_s=0.1)),
        ("evaluation", every(1000, 30_000, evaluation_s=29)),
        ("saving", every(1, 40, saves_s=[0.04])),
        ("saving", every(500, 5000, saves_s=[1])),
        ("epochs", every(40, 1600, starts_epoch=True)),
        ("inference", every(8, 320, spare_calls=64)),
        ("garbage", every(70, 150, collecting_s=0.15)),
        ("compiling", every(6, 500, graphs=1)),
        ("pauses", every(50, 2000)),
        ("pauses", every(25, 100)),
        ("pauses", every(400, 2000, data_wait_s=2)),
    ],
)
def test_a_short_window_gives_the_pace_of_the_whole_run(kind, step_of):
    survey = survey_of([surveyed(step_of, 2500)])
    found = of_a_later_run(step_of, survey)
    truth_ms = sum(step_of(number).ms for number in range(WARMUP, 2500)) / (2500 - WARMUP)
    assert found.samples_per_s == pytest.approx(4000 / truth_ms, rel=0.01)
    assert (found.step_ms, list(found.chores_ms), survey.total_steps) == (pytest.approx(20), [kind], 2500)
    assert found.without([kind]).samples_per_s == pytest.approx(200)


def test_a_chore_that_was_seen_once_in_an_unfinished_run_is_taken_to_recur():
    (chore,) = survey_of([surveyed(every(1000, 5000, evaluation_s=5), 1400, has_ended=False)]).chores
    assert (chore.every, chore.each_ms) == (1000, 5000)


@pytest.mark.parametrize(("declared", "ms_per_step", "startup_s"), [(None, 0, 12.58), (10_005, 0.25, 10.08)])
def test_compiling_that_has_stopped_is_spread_over_the_run_or_else_is_start_up(
    declared, ms_per_step, startup_s
):
    def step_of(number):
        return every(10, 500, graphs=1)(number) if 0 < number <= 50 else plain(number)

    survey = survey_of([surveyed(step_of, 2000, has_ended=False, declared=declared)])
    assert sum(each.ms_per_step for each in survey.chores) == pytest.approx(ms_per_step)
    assert survey.startup_s == pytest.approx(startup_s)


def test_the_last_evaluation_counts_and_a_final_save_is_start_up():
    report = surveyed(every(500, 1000, evaluation_s=1), 1000)
    report.ahead.tail = Step(4000, evaluation_s=1, saves_s=[3])
    survey = survey_of([report])
    assert [(each.kind, each.every) for each in survey.chores] == [("evaluation", 995 / 2)]
    assert survey.startup_s == pytest.approx(10 + 4 * 0.02 + 3)


def test_the_steps_that_drain_a_queue_join_the_warm_up():
    survey = survey_of([surveyed(lambda n: Step(20 if n < 45 else 60, 4), 1000)])
    assert (survey.warmup, survey.most_steps, survey.chores, survey.grown_step_ms) == (45, 155, [], None)


def test_a_step_that_grows_all_through_a_short_run_is_no_warm_up():
    survey = survey_of([surveyed(lambda number: Step(5 + number / 14, 4), 210)])
    assert survey.warmup < 10 and survey.grown_step_ms == pytest.approx(12.7, rel=0.05)


def test_a_step_that_keeps_growing_is_named_and_counted():
    def step_of(number):
        return Step(20 + number / 20, 4)

    report = surveyed(step_of, 3210)
    for step in report.ahead.steps:
        step.ms = 1 if step.replayed_calls else step.ms
    survey = survey_of([report])
    assert (
        of_a_later_run(step_of, survey).whole_step_ms == pytest.approx(100, rel=0.02) and survey.grew_by > 7
    )


def test_a_pause_that_is_shorter_than_the_step_counts_once():
    def step_of(number):
        return Step(50 + 45 * (number % 3 == 0), 4)

    report = surveyed(step_of, 1000)
    for step in report.ahead.steps:
        step.ms -= 30 * step.replayed_calls
    assert of_a_later_run(step_of, survey_of([report])).whole_step_ms == pytest.approx(65, rel=0.01)


def test_a_chore_among_the_steps_that_gave_evidence_costs_what_the_others_do():
    report = surveyed(every(201, 3000, spare_calls=9), 700)
    report.ahead.slowed, report.ahead.steps[1].ms = 2, 9000
    (chore,) = survey_of([report]).chores
    assert (chore.each_ms, chore.every) == (3000, 695 / 3)


def test_an_end_that_its_progress_bar_belies_is_not_the_runs_length():
    survey = survey_of([surveyed(plain, 1000, declared=5000)])
    assert survey.total_steps == 5000 and "ended early" in survey.stopped_by


def test_longer_inputs_later_in_the_run_count_with_their_tokens():
    def step_of(number):
        return Step(20, 4, {"tokens": 100}) if number < 400 else Step(80, 4, {"tokens": 400})

    report = surveyed(step_of, 3210)
    for step in report.ahead.steps:
        step.ms = 1 if step.replayed_calls else step.ms
    found = of_a_later_run(step_of, survey_of([report]))
    assert (found.whole_step_ms, found.rates["tokens"]) == pytest.approx((72.6, 5000), rel=0.05)


def test_a_busy_machine_makes_no_chore():
    noise = random.Random(0)
    steps = [Step(20 * noise.lognormvariate(0, 0.2) * (4 if n % 997 < 9 else 1)) for n in range(3000)]
    assert not any(each.chores_ms for each in chores.split(steps))


def test_a_loader_that_only_fast_forward_outruns_makes_no_chore():
    report = surveyed(plain, 1000)
    report.batches.loader_workers = 8
    for step in [each for each in report.ahead.steps if each.replayed_calls][::8]:
        step.ms, step.data_wait_s = 121, 0.12
    assert not survey_of([report]).chores


def test_another_ranks_save_is_a_chore_of_all():
    saver, waiter = (report_of(every(10, 300, saves_s=own), 5, 45) for own in ([0.3], []))
    assert window_of([waiter, saver]).chores_ms == {"saving": pytest.approx(30)}


def judged(runs, bend=1, **settings):
    """`runs` has the steps of each point, and how many were seen. The second round is in turns."""
    variants = {name: {"env": {"POINT": name}} for name in runs}
    given = {"command": ["./train"]} | settings
    plan = plan_experiment("script", settings=given, variants=variants, parity=False, repeats=4)
    for member, (step_of, *how_far) in zip(plan.experiments[0].members, runs.values(), strict=True):
        survey = survey_of([first := surveyed(step_of, *how_far)])
        for job in map(plan.jobs.get, member.jobs):
            report = first if job.repeat == 1 else report_of(step_of, WARMUP, 105)
            for step in report.steps if job.repeat == 2 and member.label == "b" else ():
                step.ms *= bend
            ranks, round = ranks_of(report, survey), Round(str(job.repeat), in_turns=job.repeat == 2)
            store_result(plan, job, ranks=ranks, figures=figures.of_ranks(ranks), round=round)
        plan.points[member.point].price_per_hour = 3600
    return findings_of(plan)


@pytest.mark.parametrize(
    ("tail", "is_left_over"),
    [
        (Step(60_000), True),
        (Step(10_000), False),  # A thread with 16 ms of work for each step falls behind only in fast-forward.
        (Step(60_000, evaluation_s=59.5), False),
    ],
)
def test_work_that_piles_up_until_after_the_last_step_voids_the_verdict(tail, is_left_over):
    row = judged({"a": (plain, 1000), "b": (plain, 1000, True, None, tail)}).rows[1]
    assert ("after its last step" in " ".join(row.notes), row.speedup is None) == (is_left_over,) * 2


def test_the_verdict_counts_evaluation_unless_it_is_left_out_and_forecasts_the_run():
    runs = {"a": (plain, 3005), "b": (every(1000, 20_000, evaluation_s=20), 3005)}
    findings = judged(runs)
    row = findings.rows[1]
    assert (row.verdict, row.speedup.ratio) == ("slower", pytest.approx(0.5))
    assert whole_run.forecast(row) == whole_run.Forecast(3005, pytest.approx(130.08), pytest.approx(130.08))
    assert "+20.00 ms for evaluation" in (said := conclusions(findings)[0])
    assert "3,005 steps take 2.2 min with 'b', and 70 s with 'a'; that adds 60.00 at your price." in said
    assert any("All its 3,005 steps were seen; 200 were" in each for each in remarks(findings))
    assert judged(runs, leave_out=["evaluation"]).rows[1].verdict == "same"
    assert whole_run.forecast(judged(runs, total_steps=30_005).rows[0]).seconds == pytest.approx(610.08)


def test_a_point_that_was_seen_less_far_does_not_win_by_the_chore_that_it_never_reached():
    step_of = every(1000, 20_000, evaluation_s=20)
    findings = judged({"a": (step_of, 1500, False), "b": (step_of, 900, False)})
    assert findings.rows[1].verdict == "inconclusive" and "raise `look_ahead`" in findings.rows[1].notes[-1]


def test_a_round_that_turns_have_bent_does_not_count():
    row = judged({"a": (plain, 1000), "b": (plain, 1000)}, bend=0.4).rows[1]
    assert (row.verdict, row.speedup.rounds, row.turns.slow_down) == ("same", 3, pytest.approx(0.4))
    survey, bent, *alone = row.results
    assert turns.slow_down([survey], alone[0]) is None and turns.slow_down([bent], survey) == pytest.approx(
        2.5
    )
    assert turns.slow_down([bent, *alone], survey) is None


def test_a_machine_that_wanders_as_much_by_itself_does_not_drop_the_turns():
    def result(ms_of):
        report = report_of(lambda number: Step(ms_of(number), 4, shape=[4, 8]), WARMUP, 305)
        return SimpleNamespace(ranks=ranks_of(report, None))

    steady, wandering = result(lambda n: 20), result(lambda n: 18 if n < 155 else 22)
    assert turns.slow_down([steady], in_turns := result(lambda n: 23)) == pytest.approx(1.15)
    assert turns.slow_down([wandering], in_turns) is None
    assert turns.slow_down([steady, steady, result(lambda n: 24)], in_turns) is None
    assert turns.slow_down([wandering], result(lambda n: 28)) == pytest.approx(1.4)


def tokens(ms, real, padded=None, samples=8):
    counts = {"tokens": real} | ({"padded_tokens": padded} if padded else {})
    return lambda number: Step(ms, samples, counts, drawn=8), 1000


@pytest.mark.parametrize(
    ("a", "b", "unit", "speedup"),
    [
        (tokens(40, 200, 256), tokens(30, 80, 80), "tokens", 0.4 * 40 / 30),
        (tokens(40, 200, 256), tokens(30, 200, 200, samples=1), "tokens", 40 / 30),
        (tokens(40, 250, samples=31), tokens(30, 255, samples=1), "samples", 40 / 30),
    ],
)
def test_a_speed_up_counts_the_users_work(a, b, unit, speedup):
    row = judged({"a": a, "b": b}).rows[1]
    assert (units.of(row), row.speedup.ratio) == (unit, pytest.approx(speedup))


def test_a_point_without_a_rival_is_described_in_the_unit_of_its_table():
    (row,) = judged({"a": tokens(40, 200, 256)}).rows
    assert wording.figure(row) == "'a' ran at 5,000 tokens/s."


def test_where_the_unit_decides_and_padding_is_hidden_there_is_no_verdict_until_one_is_chosen():
    runs = {"a": tokens(40, 512), "b": tokens(30, 200)}
    assert "`--unit tokens`" in judged(runs).rows[1].objection.why
    assert [judged(runs, unit=unit).rows[1].verdict for unit in ("samples", "tokens")] == ["faster", "slower"]


def test_a_sweep_that_saw_less_far_does_not_win_against_an_earlier_one():
    step_of = every(1000, 20_000, evaluation_s=20)
    old, new = judged({"a": (step_of, 1500, False), "b": (step_of, 900, False)}).rows
    assert pairing.unpaired(new, old).verdict == "inconclusive"


@pytest.mark.parametrize(("end", "scale", "recommended"), [(1.3, 1, True), (1.3, 4, True), (6.3, 1, False)])
def test_a_faster_point_that_learns_clearly_less_is_not_recommended(end, scale, recommended):
    def falling(ms, end, scale=1):
        return lambda n: Step(ms, 4, shape=[4, 8], has_loss=True, loss=scale * (end + (6.4 - end) * 0.97**n))

    row = judged({"a": (falling(40, 1.29), 1000), "b": (falling(20, end, scale), 1000)}).rows[1]
    assert (row.verdict, row.recommended) == ("faster", recommended)
    assert recommended or "its loss is 6.3, against 1.3" in row.notes[-1]
