"""The general reader: console text, tables and events of trainers that it has never heard of."""

import gzip
import json
import random
import tracemalloc
from pathlib import Path

import pytest
from pytest import approx

import any_trainers
import trainers
from stepbench.analysis.log_diff import LogDiff, LoggedRun
from stepbench.errors import InputError
from stepbench.readers.files import UnknownFormat
from stepbench.readers.logs import read_log, step_log
from stepbench.records import LogFields
from trainers import BATCH, EVALUATION_S, STEP_S, TOKENS

every_trainer = pytest.mark.parametrize("trainer", any_trainers.EVERY, ids=lambda each: each.__name__)
WHOLE_RATE = 39 / (39 * STEP_S + 2 * EVALUATION_S)


def lines_of(trainer, count=40):
    return list(trainer(list(trainers.steps(count))))


def log_of(lines, end="\n", **named):
    Path("log").write_bytes("".join(line + end for line in lines).encode())
    return read_log(Path("log"), named=LogFields(**named))


def rates(log):
    return log.steps_per_s, log.samples_per_s, log.tokens_per_s


@every_trainer
def test_the_steady_rate_leaves_out_start_up_and_evaluation_and_the_whole_one_only_start_up(trainer):
    log = log_of(lines_of(trainer))
    samples, tokens = (trainer in each for each in (any_trainers.WITH_SAMPLES, any_trainers.WITH_TOKENS))
    assert rates(log) == approx(
        (1 / STEP_S, BATCH / STEP_S if samples else None, TOKENS / STEP_S if tokens else None)
    )
    if trainer in any_trainers.WITHOUT_A_WHOLE_RATE:
        assert log.whole_steps_per_s is None
    else:
        assert (log.whole_steps_per_s, log.pauses, log.paused_s) == approx((WHOLE_RATE, 2, 2 * EVALUATION_S))
    assert log.steps[-1].loss == (
        None if trainer in (any_trainers.ultralytics, any_trainers.mlflow_file) else 8.96
    )


@pytest.mark.parametrize(
    "trainer", [trainers.megatron, trainers.torchtitan, trainers.hf_trainer, trainers.nemo]
)
def test_a_known_format_with_a_clock_gives_the_whole_rate_too(trainer):
    assert log_of(lines_of(trainer)).whole_steps_per_s == approx(WHOLE_RATE, rel=0.01)


@every_trainer
@pytest.mark.parametrize("saved", ["bom", "crlf", "blank lines", "gzip", "no last end"])
def test_a_file_as_people_save_it_gives_the_same_rates(trainer, saved):
    clean = log_of(lines := lines_of(trainer))
    text = "\n".join(lines) + "\n"
    Path("log").write_bytes(
        {
            "bom": text.encode("utf-8-sig"),
            "crlf": text.replace("\n", "\r\n").encode(),
            "blank lines": ("\n" + text.replace("\n", "\n\n")).encode(),
            "gzip": gzip.compress(text.encode()),
            "no last end": text[:-1].encode(),
        }[saved]
    )
    assert rates(read_log(Path("log"))) == approx(rates(clean))


def test_a_spreadsheet_may_write_semicolons_and_decimal_commas():
    lines = [line.replace(",", ";").replace(".", ",") for line in lines_of(any_trainers.wandb_export)]
    assert (log := log_of(lines)).steps_per_s == 1 / STEP_S and log.steps[-1].loss == 8.96


@pytest.mark.parametrize("trainer", any_trainers.CONSOLE, ids=lambda each: each.__name__)
@pytest.mark.parametrize("prefix", ["[rank{}]:", "\x1b[36m(Worker pid=7{})\x1b[0m ", "2031-05-05T01:02:03Z "])
def test_colours_prefixes_and_many_ranks_change_nothing(trainer, prefix):
    lines = lines_of(trainer)
    if prefix.startswith("2031") and trainer is any_trainers.verl:
        prefix = "{}: "
    found = log_of(prefix.format(rank) + line for line in lines for rank in range(3))
    assert rates(found) == rates(log_of(lines))


@every_trainer
def test_cut_lost_and_glued_lines_give_the_right_rate_or_none(trainer):
    right = 0
    for seed in range(30):
        draw, lines = random.Random(seed), lines_of(trainer)
        for _ in range(3):
            place = draw.randrange(1, len(lines) - 1)
            line, after, cut = lines[place], lines[place + 1], draw.randrange(len(lines[place]))
            damaged = [[line[:cut], after], [line[:cut] + after, line[cut:]], [after], [line, after, line]]
            lines[place : place + 2] = draw.choice(damaged)
        text = "\n".join(lines)
        log = log_of([text[: draw.randrange(len(text) * 3 // 4, len(text))] if seed % 2 else text], "")
        assert log.steps_per_s == approx(1 / STEP_S, rel=0.05) or "no rate" in log.notes[-1], (
            seed,
            log.notes,
        )
        right += bool(log.steps_per_s)
    assert right >= 24


@pytest.mark.parametrize("seed", range(3))
def test_scrambled_files_give_a_log_or_a_message(seed):
    draw, outcomes = random.Random(seed), set()
    words = [
        "nan",
        "-inf",
        "1e999",
        "0",
        "-1",
        "9" * 30,
        '"',
        ",",
        "\0",
        "{",
        "/0",
        "99:99:99",
        "[]",
        "null",
        "",
    ]
    for trainer in any_trainers.EVERY * 3:
        lines = lines_of(trainer, 12)
        for place in draw.choices(range(len(lines)), k=draw.choice([2, 40])):
            start = draw.randrange(len(lines[place]) + 1)
            lines[place] = (
                lines[place][:start] + draw.choice(words) + lines[place][start + draw.randrange(9) :]
            )
        try:
            outcomes.add(log_of(lines).has_rate)
        except InputError:
            outcomes.add(False)
    assert outcomes == {True, False}


@pytest.mark.parametrize(
    "trainer", [any_trainers.detectron2, any_trainers.llama_factory, any_trainers.wandb_export]
)
def test_a_longer_log_takes_no_more_memory(trainer, monkeypatch):
    monkeypatch.setattr(step_log, "MOST_STEPS", 20)
    monkeypatch.setattr(step_log, "_REMEMBERED", 20)
    monkeypatch.setattr("stepbench.readers.logs.known._BLOCK_LINES", 20)
    peaks = []
    for count in (200, 800):
        log_of(lines_of(trainer, count))
        tracemalloc.start()
        assert read_log(Path("log")).steps_per_s == approx(1 / STEP_S)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 40_000


def test_events_give_one_ranks_samples_and_may_be_cut_but_not_damaged():
    Path("log").write_bytes(events := any_trainers.event_file(trainers.steps()))
    log = read_log(Path("log"))
    assert (log.format, log.scope, log.fields["loss"]) == ("tensorboard", "per_rank", "train/loss")
    assert (*rates(log), log.whole_steps_per_s) == approx((1 / STEP_S, BATCH / STEP_S, None, WHOLE_RATE))
    draw = random.Random(0)
    for _ in range(10):
        Path("log").write_bytes(events[: (place := draw.randrange(len(events) // 2, len(events)))])
        assert read_log(Path("log")).steps_per_s == 1 / STEP_S
        Path("log").write_bytes(events[:place] + bytes([events[place] ^ 4]) + events[place + 1 :])
        with pytest.raises(InputError, match="damaged event file"):
            read_log(Path("log"))


def test_a_time_that_may_be_a_steps_or_an_intervals_gives_no_rate_until_it_is_named():
    lines = [f"step {step} loss 2.5 time 4.0{step % 3}" for step in range(10, 200, 10)]
    log = log_of(lines)
    assert (
        not log.has_rate
        and "--step-time 'time'" in log.notes[-1]
        and "--interval-time 'time'" in log.notes[-1]
    )
    assert log_of(lines, step_time="time").steps_per_s == approx(0.25, rel=0.01)
    assert log_of(lines, interval_time="time").steps_per_s == approx(2.5, rel=0.01)
    stamped = [f"2026-01-01 10:{4 * n // 60:02}:{4 * n % 60:02} {line}" for n, line in enumerate(lines)]
    assert log_of(stamped).steps_per_s == 2.5


def test_two_counters_that_disagree_give_no_rate_unless_one_counts_updates():
    line = "2026-01-01 10:{0:02}:00 iter {1} {2} {0} loss 2.5".format
    log = log_of(lines := [line(n, 4 * n, "step") for n in range(1, 30)])
    assert not log.has_rate and "--step 'iter'" in log.notes[-1] and "--step 'step'" in log.notes[-1]
    assert log_of(lines, step="iter").steps_per_s == approx(4 / 60)
    assert log_of(line(n, 4 * n, "global_step") for n in range(1, 30)).steps_per_s == approx(1 / 60)


def test_fields_of_any_name_can_be_chosen_and_a_wrong_name_is_refused():
    lines = ["schritt;dauer_ms;fehler", *(f"{n};{250 * n};{9 - n / 100}" for n in range(50))]
    log = log_of(lines, step="schritt", time="dauer_ms", loss="fehler")
    assert (log.steps_per_s, log.fields) == (4, {"step": "schritt", "time": "dauer_ms", "loss": "fehler"})
    with pytest.raises(InputError, match="did you mean 'dauer_ms'"):
        log_of(lines, step="schritt", time="dauer")


def test_a_running_mean_is_trusted_over_the_steps_that_happen_to_be_logged():
    """Every fourth step waits for the loader, and only such steps are logged."""
    times = [30, *([0.1, 0.1, 0.1, 0.7] * 250)]
    lines = [
        f"Epoch: [0][{n:4}/1001]\tTime {times[n]:6.3f} ({sum(times[: n + 1]) / (n + 1):6.3f})\tLoss 6.9e+00"
        for n in range(0, 1001, 20)
    ]
    assert log_of(lines).steps_per_s == approx(4, rel=0.005)


def test_many_lines_a_second_still_show_their_pause():
    seconds = [n / 20 + 30 * (n > 1000) for n in range(2000)]
    log = log_of(
        f"2026-01-01 10:{int(s) // 60:02}:{int(s) % 60:02} step {n} loss 1.5" for n, s in enumerate(seconds)
    )
    assert (log.steps_per_s, log.whole_steps_per_s) == approx((20, 2000 / 130), rel=0.02)


@pytest.mark.parametrize(
    "lines",
    [
        [f"2026-01-01 10:00:{n:02} Step {n}/40 : RUN make" for n in range(40)],
        [f"Downloading: {trainers.bar(n, 50, 2 * n)}]" for n in range(50)],
        [json.dumps({"current_steps": n, "elapsed_time": f"0:00:{n:02}"}) for n in range(40)],
    ],
    ids=["a build", "a download", "a prediction"],
)
def test_other_work_that_counts_steps_is_no_training(lines):
    with pytest.raises(UnknownFormat):
        log_of(lines)


def test_a_table_without_times_gives_its_losses_and_says_what_is_missing():
    log = log_of(["epoch,step,train_loss,val_loss", "0,49,2.5,", "0,99,2.0,", "0,99,,2.2", "1,149,1.5,"])
    assert [step.loss for step in log.steps] == [2.5, 2, 1.5] and "has the name of a time" in log.notes[-1]


def test_a_table_of_epochs_counts_epochs_with_their_validation():
    log = log_of(
        ["epoch,time,train/box_loss,val/box_loss", *(f"{n},{50.5 * n},{2 / n},{3 / n}" for n in range(1, 9))]
    )
    assert log.step_is_an_epoch and log.steps_per_s == approx(1 / 50.5) and "these count" in log.notes[0]


def test_two_readings_of_a_bar_are_enough():
    lines = [
        trainers.bar(16, 4092, 55) + "]",
        "{'loss': 1.0, 'epoch': 0.1}",
        trainers.bar(516, 4092, 1937) + "]",
    ]
    assert log_of(lines).steps_per_s == 500 / 1882


def test_a_folder_gives_its_fullest_log_with_the_batch_of_its_settings_unless_its_logs_disagree():
    Path("run/tb").mkdir(parents=True)
    Path("run/trainer_log.jsonl").write_text("\n".join(lines_of(any_trainers.llama_factory)))
    Path("run/requirements.txt").write_text("torch\n")
    Path("run/args.json").write_text(json.dumps({"global_batch_size": BATCH}))
    log = read_log(Path("run"))
    assert (log.facts["file"], log.samples_per_s) == ("trainer_log.jsonl", BATCH / STEP_S)
    slower = [step._replace(wall_s=2 * step.wall_s) for step in trainers.steps()]
    for name, part in (("1", slower[:20]), ("2", slower[20:])):
        Path(f"run/tb/events.out.tfevents.{name}").write_bytes(any_trainers.event_file(part))
    assert read_log(Path("run/tb")).logged_steps == 40
    with pytest.raises(InputError, match="holds logs that disagree"):
        read_log(Path("run"))


def test_two_logs_are_compared_in_their_finest_unit_and_at_a_shared_loss():
    def run(batch, step_s, steps):
        lines = [f"step {n} loss {10 - n * batch / 1000} elapsed {n * step_s}s" for n in range(steps + 1)]
        return LoggedRun("", log_of([f"global batch size: {batch}", *lines]))

    found = LogDiff(run(8, 1, 500), run(32, 2, 250))
    assert (found.unit, found.speedup, found.whole_speedup) == ("samples", 2, 2)
    assert found.at_the_last_shared_step == approx((250, 8, 2), abs=0.15)
    _, old, new = found.at_a_shared_loss
    assert (old.seconds, new.seconds) == approx((500, 250), rel=0.02)
    assert "4 times the samples" in found.warnings[-1]


@pytest.mark.parametrize(
    "line",
    [
        lambda n: f"step {n} loss 1 elapsed: {n / 120:.5f} mins",
        lambda n: f"step {n} loss 1 elapsed {n / 7200:.7f} hours",
        lambda n: f"step {n} loss 1 step time 500.0 msec",
        lambda n: f"step {n}K loss 1 elapsed {500 * n}s",
        lambda n: f"update {n / 77:.3f} num_updates {n} loss 1 elapsed {n / 2 if n > 1 else 'nan'}",
    ],
    ids=["minutes", "hours", "milliseconds", "thousands", "a fractional counter and a NaN"],
)
def test_units_and_multiples_count(line):
    assert log_of(map(line, range(1, 200))).steps_per_s == approx(2, rel=0.001)


def test_tokens_are_summed_over_the_stretches_that_count_and_a_constant_total_is_no_count():
    steps = [(n, 50, 9000) if n < 3 else (n, 2, 100 + n % 2) for n in range(41)]
    lines = [f"step:{n} loss:1 timing_s/step:{s} perf/total_num_tokens:{tokens}" for n, s, tokens in steps]
    assert log_of(lines).tokens_per_s == 50.25
    assert log_of(f"step {n} loss 1 dt 2s total_tokens 1B" for n in range(40)).tokens_per_s is None


def test_stops_that_differ_do_not_recur_and_a_slower_phase_is_no_pause():
    def stamped(times):
        return log_of(f"step {step} loss 1 elapsed {seconds}s" for step, seconds in times)

    resumed = [(n, n + 2000 * (n > 1000) + 50_000 * (n > 2000)) for n in range(0, 3000, 100)]
    log = stamped([*resumed, (16_000, 80_000), (16_100, 80_100)])
    assert (log.steps_per_s, log.whole_steps_per_s, log.pauses) == (1, 1, 3)
    assert stamped((n, n + 4 * max(0, n - 600)) for n in range(0, 1001, 10)).steps_per_s == approx(
        0.39, abs=0.01
    )


def test_a_bar_below_a_heading_of_epochs_counts_batches():
    lines = [f"{title}: {trainers.bar(n, 90, n // 2)}]" for title in ["Epoch gpu_mem box"] for n in range(90)]
    assert not log_of(lines).step_is_an_epoch
    assert log_of(f"Epochs: {trainers.bar(n, 90, 2 * n)}]" for n in range(90)).step_is_an_epoch


def test_a_shorter_twin_has_the_same_loss_and_a_run_that_diverged_is_named():
    def run(steps, sound):
        lines = (
            f"step {n} loss {3 - n / 1000 if n <= sound else 'nan'} dt 1s" for n in range(0, steps + 1, 5)
        )
        return LoggedRun("b", log_of(lines, step_time="dt"))

    _, old, new = LogDiff(run(2000, 2000), run(1000, 1000)).at_the_last_shared_step
    assert old == new
    assert "b logs no finite loss after step 600" in LogDiff(run(1000, 1000), run(1000, 600)).warnings[0]
