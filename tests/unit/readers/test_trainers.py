"""The logs of today's trainers: clean, as launchers leave them, and damaged."""

import json
import random
import tracemalloc
from pathlib import Path

import pytest
from pytest import approx

import trainers
from stepbench.errors import InputError
from stepbench.readers.logs import read_log, step_log
from trainers import BATCH, STEP_S, TOKENS

every_trainer = pytest.mark.parametrize("trainer", trainers.EVERY, ids=lambda each: each.__name__)
PREFIXES = [
    "{}: ",
    "[rank{}]:",
    "node0{}: ",
    "[1,{}]<stdout>:",
    "\x1b[36m(Worker pid=7{})\x1b[0m ",
    "2031-05-05T01:02:03Z ",
]


def lines_of(trainer, count=40):
    return list(trainer(list(trainers.steps(count))))


def log_of(lines, end="\n"):
    Path("log").write_bytes("".join(line + end for line in lines).encode())
    return read_log(Path("log"))


def rates(log):
    return log.steps_per_s, log.samples_per_s, log.tokens_per_s


def true_rates(trainer):
    samples, tokens = (trainer in each for each in (trainers.WITH_SAMPLES, trainers.WITH_TOKENS))
    return 1 / STEP_S, BATCH / STEP_S if samples else None, TOKENS / STEP_S if tokens else None


@every_trainer
def test_the_rate_leaves_out_start_up_and_evaluation(trainer):
    log = log_of(lines_of(trainer))
    assert log.format == trainer.__name__.removesuffix("_2").removesuffix("_bert")
    assert rates(log) == tuple(each and approx(each, rel=0.002) for each in true_rates(trainer))


@every_trainer
@pytest.mark.parametrize("seed", range(6))
def test_colours_prefixes_line_ends_and_many_ranks_change_nothing(trainer, seed):
    draw, lines = random.Random(seed), lines_of(trainer)
    clean = log_of(lines)
    # Each rank's output arrives in bursts.
    places, mixed = [0] * draw.choice([2, 8]), []
    while left := [rank for rank, place in enumerate(places) if place < len(lines)]:
        rank = draw.choice(left)
        burst = lines[places[rank] : places[rank] + draw.choice([1, 1, 7])]
        mixed += [PREFIXES[seed].format(rank) + line.replace(" ", " \x1b[38;2;1;2;3m", 2) for line in burst]
        places[rank] += len(burst)
    found = log_of(mixed, draw.choice(["\n", "\r\n", "\r"]))
    assert (rates(found), found.logged_steps, found.notes) == (rates(clean), clean.logged_steps, clean.notes)


@every_trainer
def test_cut_lost_and_interleaved_lines_give_the_right_rate_or_say_why_not(trainer):
    right = 0
    for seed in range(40):
        draw, lines = random.Random(seed), lines_of(trainer)
        for _ in range(3):
            place = draw.randrange(len(lines) - 1)
            line, cut = lines[place], draw.randrange(len(lines[place]))
            lines[place : place + 2] = draw.choice(
                [
                    [line[:cut], lines[place + 1]],
                    [line[:cut] + lines[place + 1], line[cut:]],
                    [line[:cut] + "NCCL INFO 12 rings", line[cut:], lines[place + 1]],
                    [lines[place + 1]],
                    [line, lines[place + 1], line],
                ]
            )
        text = "\n".join(lines)
        try:
            log = log_of([text[: draw.randrange(len(text) // 2, len(text))] if seed % 2 else text], "")
        except InputError as error:
            assert "has a line that is not as" in str(error)
            continue
        pairs = [(found, true) for found, true in zip(rates(log), true_rates(trainer), strict=True) if found]
        is_right = all(found == approx(true, rel=0.02) for found, true in pairs)
        right += bool(pairs) and is_right
        assert (pairs and is_right) or any(
            words in note
            for note in log.notes
            for words in ("no rate", "not give its batch", "these count", "only ")
        ), (seed, log)
    assert right >= 30


@every_trainer
def test_a_longer_log_takes_no_more_memory(trainer, monkeypatch):
    monkeypatch.setattr(step_log, "MOST_STEPS", 20)
    monkeypatch.setattr(step_log, "_REMEMBERED", 20)
    monkeypatch.setattr("stepbench.readers.logs.known._BLOCK_LINES", 20)
    peaks = []
    for count in (300, 1500):
        log_of(lines_of(trainer, count))
        tracemalloc.start()
        log = read_log(Path("log"))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert log.steps_per_s == approx(1 / STEP_S, rel=0.002)
        assert len(log.steps) <= 21 < log.logged_steps
    assert peaks[1] < peaks[0] + 40_000


@pytest.mark.parametrize(
    ("trainer", "name", "claimed", "why"),
    [
        (trainers.hf_trainer, "train_steps_per_second", 40 / 338, "counts start-up, evaluation and saving"),
        (trainers.deepspeed, "RunningAvgSamplesPerSec", 300.5, "inside DeepSpeed's own timer"),
        (trainers.mllog, "overall_throughput", 7.57, "counts evaluation and start-up"),
        (trainers.nanochat, "tok/sec", TOKENS / STEP_S / 4, "left out the gradient accumulation"),
        (trainers.dllogger, "summary_samples_per_s", 31, "mean"),
    ],
)
def test_a_logs_own_figure_is_shown_with_why_it_differs(trainer, name, claimed, why):
    log = log_of(lines_of(trainer))
    assert log.facts[name] == approx(claimed)
    assert any(f"its own {name} is" in note and why in note for note in log.notes)


@pytest.mark.parametrize("outer", [trainers.megatron, trainers.hf_trainer])
def test_deepspeeds_lines_yield_to_those_of_the_trainer_around_it(outer):
    log = log_of([*lines_of(trainers.deepspeed)[1:], *lines_of(outer)])
    assert (log.format, log.samples_per_s) == (outer.__name__, BATCH / STEP_S)
    assert any("300.5" in note and "own timer" in note for note in log.notes)


@pytest.mark.parametrize(
    "trainer", [trainers.megatron, trainers.nanochat, trainers.lightning, trainers.hf_trainer]
)
def test_of_two_runs_the_last_counts(trainer, monkeypatch):
    monkeypatch.setattr(trainers, "STEP_S", 8)
    slow = list(trainer([step._replace(wall_s=step.wall_s + 1) for step in trainers.steps()]))
    monkeypatch.undo()
    later = [line.replace("2026-01-01", "2026-01-02") for line in lines_of(trainer)]
    log = log_of([*slow, *later])
    assert log.steps_per_s == approx(1 / STEP_S)
    assert "it holds 2 runs, and the last one counts; before it: 0.125 steps/s" in log.notes


def test_megatron_weighs_a_line_by_its_steps_and_follows_a_growing_batch():
    line = " iteration {}/ 999 | elapsed time per iteration (ms): {}/1.0 | global batch size: {} |"
    log = log_of(line.format(*each) for each in [(10, 9000, 8), (20, 1000, 8), (50, 2000, 16)])
    assert (log.steps_per_s, log.samples_per_s) == approx((40 / 70, (80 + 480) / 70))


def test_a_fast_bar_is_read_from_second_to_second():
    lines = [trainers.bar(n, 9000, 20.5 + n / 70) + "]" for n in range(1, 800, 7)]
    assert log_of([*lines, "{'loss': 1.0, 'epoch': 0.1}"]).steps_per_s == approx(70, rel=0.01)


LOSS = "{{'loss': {}, 'epoch': 0.1}}".format
SUMMARY = "{'train_runtime': 1000.0, 'train_samples_per_second': 4.0, 'train_steps_per_second': 0.5}"


def drawn(total, step_s, done=None, title=""):
    return [f"{title}{trainers.bar(n, total, n * step_s)}]" for n in range(1, (done or total) + 1)]


@pytest.mark.parametrize(
    ("lines", "rate"),
    [
        ([*drawn(500, 2, 40, "Train: "), LOSS(1), *drawn(900, 0.1, 300)], 0.5),
        ([*drawn(3000, 0.01), LOSS(1), SUMMARY], 0.5),
        ([*drawn(3000, 0.01), LOSS(1)], None),
        ([*drawn(500, 2), LOSS(1), SUMMARY, *drawn(300, 1, 50), LOSS(1)], 1),
        ([*drawn(500, 2, 90), LOSS(1), f"{trainers.bar(0, 500, 0)}]", *drawn(500, 1, 80)[40:], LOSS(2)], 1),
    ],
    ids=["ends in an evaluation", "has only a summary", "has no times", "runs again", "resumes"],
)
def test_no_other_bar_is_taken_for_the_trainers(lines, rate):
    assert log_of(lines).steps_per_s == rate


@pytest.mark.parametrize("trainer", [trainers.hf_trainer, trainers.torchtitan, trainers.build_nanogpt])
def test_an_evaluation_that_the_log_shows_is_left_out_however_short(trainer, monkeypatch):
    monkeypatch.setattr(trainers, "STEP_S", 200)
    assert log_of(lines_of(trainer)).steps_per_s == 1 / 200


def test_the_last_bars_of_epochs_give_a_rate_with_its_caveat():
    log = log_of(f"Epoch {epoch}: {trainers.bar(50, 50, 100 if epoch else 300)}]" for epoch in range(3))
    assert log.steps_per_s == 0.5 and "start and validation" in log.notes[0]


def test_mllog_needs_no_batch_for_its_samples():
    assert rates(log_of(lines_of(trainers.mllog)[1:])) == (None, BATCH / STEP_S, None)


def test_an_evaluation_alone_gives_no_rate():
    lines = [trainers.bar(done, 50, 2 * done) + "]" for done in range(51)]
    lines.append("{'eval_loss': 1.0, 'eval_runtime': 100.4, 'eval_steps_per_second': 0.498, 'epoch': 0}")
    log = log_of(lines)
    assert not log.has_rate and "an evaluation's is none" in log.notes[-1]


@pytest.mark.parametrize("indent", [None, 2])
def test_a_trainers_state_has_a_rate_only_in_its_closing_summary(indent):
    history = [
        {"epoch": 1, "learning_rate": 0.1, "loss": 2.5, "step": 10},
        {"eval_runtime": 2.0, "eval_samples_per_second": 70.0, "eval_steps_per_second": 9.0, "step": 10},
    ]
    state = {"global_step": 10, "log_history": history, "train_batch_size": 4}
    log = log_of([json.dumps(state, indent=indent)])
    assert (log.has_rate, [(step.step, step.loss) for step in log.steps]) == (False, [(10, 2.5)])
    history.append(
        {
            "step": 10,
            "train_runtime": 7000.0,
            "train_samples_per_second": 0.046,
            "train_steps_per_second": 0.001,
        }
    )
    log = log_of([json.dumps(state, indent=indent)])
    assert (log.steps_per_s, log.samples_per_s) == (10 / 7000, 0.046)
    assert "counts start-up, evaluation and saving" in log.notes[0]


def test_nemo_2_may_print_each_micro_batch():
    line = "Training epoch 0, iteration {}/99 | global_batch_size: 8 | global_step: {} | "
    line += "train_step_timing in s: 0.5"
    assert rates(log_of(line.format(n, n // 4) for n in range(60))) == (0.5, None, None)


def test_mllog_may_give_a_blocks_size_and_evaluate_inside_it():
    events = [("global_batch_size", 0, {})]
    for start in (0, 100, 200):
        events += [("block_start", start, {"samples_count": 640}), ("eval_start", start + 20, {})]
        events += [("eval_stop", start + 90, {}), ("block_stop", start + 90, {"samples_count": 640})]
    entries = (
        {"time_ms": 10**12 + 1000 * s, "key": key, "value": 64, "metadata": about} for key, s, about in events
    )
    assert rates(log_of(f":::MLLOG {json.dumps(entry)}" for entry in entries)) == (0.5, 32, None)


@pytest.mark.parametrize("root", ["", "  -1"])
def test_nccl_tests_give_their_peak_and_no_rate_of_training(root):
    log = log_of(
        [
            "#  size  count  type  redop  time  algbw  busbw  #wrong  time  algbw  busbw  #wrong",
            f"     8      2  float  sum{root}  35.20  0.00  0.00  0  34.05  0.00  0.00  0",
            "host:1:1 [0] NCCL INFO Launch mode Parallel",
            f"  4096   1024  float  sum{root}  63896  134.44  235.26  0  63959  134.30  236.03  N/A",
            "# Out of bounds values : 2 FAILED",
            "# Avg bus bandwidth    : 117.8",
        ]
    )
    assert log.facts == {"peak_bus_gb_per_s": 236.03, "peak_at_bytes": 4096, "mean_bus_gb_per_s": 117.8}
    assert (log.has_rate, log.parity.state) == (False, "fail")


def test_utf_16_is_named():
    Path("log").write_text("\n".join(lines_of(trainers.nanogpt)), "utf-16")
    with pytest.raises(InputError, match="is in UTF-16"):
        read_log(Path("log"))
