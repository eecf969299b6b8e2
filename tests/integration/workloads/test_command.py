from pathlib import Path
from typing import get_args

import pytest

import trainers
from stepbench.errors import InputError
from stepbench.readers.logs import FORMATS
from stepbench.workloads.command.settings import LogFormat
from sweeps import measure, plan_experiment, run_job

DIT = "".join(
    f"[2024-01-01 10:00:{second}] (step={step:07}) Train Loss: 0.2500, Train Steps/Sec: 9.99\n"
    for second, step in ((10, 100), (20, 200), (30, 300))
)
PADDLE = "".join(
    f"2023-01-01 10:00:{10 + 2 * n}.000 | INFO | m:do_train:1 - Train: Rank: 0, epoch: 0, step: {n}, "
    f"lr: 0.001, loss: 4.5, batch_size: 8, accum: 1, step_cost: 2, iter: {n}, reader_cost: 0.1, "
    "batch_cost: 2, samples: 8, ips: 4 samples/s\n"
    for n in range(1, 9)
)


def printing(text, **settings):
    Path("train.log").write_text(text)
    return run_job(plan_experiment("command", settings={"command": ["cat", "train.log"], **settings})).result


def test_every_log_reader_can_be_named():
    assert set(get_args(LogFormat)) == set(FORMATS)


def test_a_log_of_steps_needs_the_batch():
    assert printing(DIT, log_format="dit", log_batch=32).figures.samples_per_s == 320
    assert "give `log_batch`" in printing(DIT, log_format="dit").reason


def test_a_log_of_one_rank_is_multiplied_or_says_so():
    assert printing(PADDLE, log_format="paddlespeech", log_ranks=4).figures.samples_per_s == 16
    assert "give `log_ranks`" in printing(PADDLE, log_format="paddlespeech").reason


def text_of(trainer):
    return "\n".join([*trainer(list(trainers.steps())), ""])


def test_output_in_a_known_format_needs_no_metric():
    figures = printing(text_of(trainers.megatron)).figures
    steps_per_s = 39 / (39 * trainers.STEP_S + 2 * trainers.EVALUATION_S)  # Its two evaluations count.
    assert (figures.samples_per_s, figures.step_ms, figures.rates["tokens"]) == pytest.approx(
        (64 * steps_per_s, 2000, 8192 * steps_per_s)
    )
    assert printing(text_of(trainers.nanogpt), log_batch=8).figures.samples_per_s == 4
    assert "`metric` reads any other output" in printing("ips: 5").reason


def test_logs_that_count_no_samples_are_compared_in_tokens_and_never_against_steps():
    whole = text_of(trainers.nanogpt)
    logs = {"base": whole, "double": whole.replace("8,192", "16,384"), "bare": whole.partition("\n")[2]}
    for name, text in logs.items():
        Path(name).write_text(text)
    plan = plan_experiment("command", settings={"command": ["cat", "{log}"]}, matrix={"log": list(logs)})
    base, double, bare = measure(plan).rows
    assert (base.samples_per_s, double.speedup.ratio, bare.speedup) == (4096, pytest.approx(2), None)
    assert any("a token counts as one" in note for note in double.notes)
    assert any("counts tokens, and the other steps; give `log_batch`" in note for note in bare.notes)


def test_a_log_without_a_clock_gets_no_verdict_against_one_with_long_pauses():
    for name, time in (
        ("paused", lambda n: f"elapsed {n + 50 * (n // 10)}s"),
        ("timed", lambda n: "step_time 1s"),
    ):
        Path(name).write_text("".join(f"step {n} loss 1 {time(n)}\n" for n in range(41)))
    plan = plan_experiment(
        "command", settings={"command": ["cat", "{log}"]}, matrix={"log": ["paused", "timed"]}, repeats=1
    )
    assert "83% of its time in pauses" in measure(plan).rows[1].objection.why


def test_output_in_another_format_is_a_failure():
    result = printing(DIT, log_format="dllogger")
    assert result.status == "crashed"
    assert "has no line of the format dllogger" in result.reason


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"warmup_steps": 2}, "belongs to `metric`"),
        ({"metric": "(x)", "log_format": "dit"}, "metric.*log_format"),
        ({"metric": "(x)", "log_batch": 2}, "belong to `log_format`"),
        ({"log_format": "dit", "warmup_steps": 2}, "belongs to `metric`"),
        ({"log_format": "dlloger"}, "did you mean 'dllogger'"),
    ],
)
def test_a_setting_that_would_not_act_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        plan_experiment("command", settings={"command": ["true"], **settings})
