"""Logs whose counter or time has no clear unit give the right rate, or none and what settles it."""

import gzip
from pathlib import Path

import pytest
from pytest import approx

import any_trainers
import trainers
from stepbench.analysis.log_diff import LogDiff, LoggedRun
from stepbench.errors import InputError
from stepbench.readers.logs import read_log
from stepbench.records import LogFields
from stepbench.report import log_diffs
from sweeps import plan_config


def log_of(lines, **named):
    Path("log").write_text("".join(f"{line}\n" for line in lines))
    return read_log(Path("log"), named=LogFields(**named))


def events_of(counts, others=(), step_s=0.5, **named):
    first = next(iter(trainers.steps()))
    steps = [
        first._replace(number=count, wall_s=n * step_s, is_evaluated=False) for n, count in enumerate(counts)
    ]
    Path("log").write_bytes(any_trainers.event_file(steps, "loss", others))
    return read_log(Path("log"), named=LogFields(**named))


def stamp(seconds):
    return f"2026-01-01 10:{seconds // 60:02}:{seconds % 60:02}"


def asks_for(log, option):
    return not log.has_rate and option in log.notes[-1]


def test_a_bare_counter_gives_no_rate_until_its_unit_is_known():
    """PyTorch's quick start prints the samples so far, on every 100th batch of 64."""
    lines = [f"{stamp(50 * n)} loss: 2.3 [{6400 * n + 64:5}/60000]" for n in range(10)]
    assert asks_for(log_of(lines), "--count-per-step")
    log = log_of(lines, count_per_step=64)
    assert (log.steps_per_s, log.whole_steps_per_s, log.steps[-1].step) == (2, 2, 901)
    assert log_of(lines, step="[n/total]").steps_per_s == 128


def test_an_interval_does_not_show_the_unit_of_a_bare_counter():
    lines = [f"{stamp(50 * n)} loss: 2.3 [{6400 * n}/60000] time 50.0" for n in range(10)]
    assert asks_for(log_of(lines), "--count-per-step")


@pytest.mark.parametrize(
    "line",
    [
        lambda n: f"{stamp(5 * n)} [{10 * n}/5000] loss 2.3 batch_time 0.5",
        lambda n: f"{stamp(5 * n)} | {10 * n}/ 5000 batches | loss 2.3",
        lambda n: f"{stamp(n // 2)}.{5 * (n % 2)} [{n}/5000] loss 2.3",
    ],
    ids=["a step's time", "a word", "one by one"],
)
def test_a_bare_counter_counts_steps_where_the_log_shows_it(line):
    assert log_of(map(line, range(60))).steps_per_s == 2


@pytest.mark.parametrize("batches", [78, 900, 1251])
def test_events_that_count_thousandths_of_an_epoch_give_no_rate_until_that_is_said(batches):
    counts = [int(1000 * n / batches) for n in range(400)]
    assert asks_for(events_of(counts), "--count-per-step")
    assert events_of(counts, count_per_step=1000 / batches).steps_per_s == approx(2, rel=0.005)


def test_events_count_steps_if_a_known_trainer_wrote_them_or_they_rise_quickly_one_by_one():
    assert events_of(range(0, 400, 10), ["train/epoch", "train/learning_rate"]).steps_per_s == 20
    assert events_of(range(40)).steps_per_s == 2
    assert asks_for(events_of([0, 1, 2, *range(12, 400, 10)], step_s=5), "--count-per-step")
    assert asks_for(events_of(range(40), step_s=300), "--count-per-step")


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("Wall time,Step,Value", "{time},{count},2.5"),
        ("key,value,step,timestamp", "loss,2.5,{count},{time}"),
        ("_step,_timestamp,loss", "{count},{time},2.5"),
        ("Step,a - _timestamp,a - loss,a - loss__MIN", "{count},{time},2.5,2.5"),
    ],
    ids=["TensorBoard", "MLflow", "W&B's history", "W&B's chart"],
)
def test_a_trackers_export_has_the_same_doubt(header, row):
    lines = [header, *(row.format(time=1_800_000_000 + n, count=64 * n) for n in range(99))]
    assert asks_for(log_of(lines), "--count-per-step")
    assert log_of(lines, count_per_step=32).steps_per_s == 2


def test_a_time_of_two_parts_gives_no_rate_until_its_format_is_known():
    lines = [f"step {600 * n} loss 2.5 elapsed {5 * n // 60}:{5 * n % 60:02}" for n in range(41)]
    assert asks_for(log_of(lines), "--time-format") and asks_for(
        log_of(lines, time="elapsed"), "--time-format"
    )
    assert [log_of(lines, time_format=each).steps_per_s for each in ("m:ss", "h:mm")] == [120, 2]


@pytest.mark.parametrize(
    ("line", "rate"),
    [
        (lambda n: f"elapsed {n // 60}:{n % 60:02} step_time 60s", 1 / 60),
        (lambda n: f"elapsed {n // 60}:{n % 60:02} step_time 1s", 1),
        (lambda n: f"elapsed {n // 60}:{n % 60:02}.0", 1),
        (lambda n: f"elapsed {n}:00" if n < 60 else f"elapsed 1:{n - 60:02}:00", 1 / 60),
        (lambda n: f"elapsed 1 day, {n // 60}:{n % 60:02}", 1 / 60),
    ],
    ids=["a slow timer", "a quick timer", "a fraction", "a third part", "days"],
)
def test_the_rest_of_a_log_may_settle_a_time_of_two_parts(line, rate):
    assert log_of(f"step {n} loss 2.5 {line(n)}" for n in range(100)).steps_per_s == approx(rate)


def test_a_clock_that_is_too_coarse_gives_no_rate_in_any_unit():
    log = log_of(
        f"{stamp(n // 4)} step {n} loss 1 consumed_samples {8 * n} total_tokens {80 * n}"
        for n in range(1, 10)
    )
    assert (log.steps_per_s, log.samples_per_s, log.tokens_per_s) == (None, None, None)


def test_a_counter_that_is_cut_short_does_not_change_the_work_of_a_step():
    lines = [f"elapsed {n}s consumed_samples {8 * n} loss 1 step {n}" for n in range(1000, 1020)]
    lines[10] = lines[10][:-2]
    assert log_of(lines).samples_per_s == 8


def test_a_folder_with_a_damaged_log_names_it():
    Path("run").mkdir()
    text = "".join(f"step {n} loss 1 elapsed {n}s\n" for n in range(50))
    Path("run/first.log").write_text(text)
    Path("run/empty.err").touch()
    assert read_log(Path("run")).steps_per_s == 1
    with pytest.raises(InputError, match=r"first\.log has no field 'clock'|empty\.err has no field 'clock'"):
        read_log(Path("run"), named=LogFields(time="clock"))
    Path("run/second.log.gz").write_bytes(gzip.compress(text.encode())[:-30])
    with pytest.raises(InputError, match=r"second\.log\.gz is truncated"):
        read_log(Path("run"))


def test_epochs_and_steps_of_two_logs_stand_in_rows_of_their_own():
    old = LoggedRun("old", log_of(f"epoch {n} loss {9 - n / 10} elapsed {50 * n}s" for n in range(30)))
    new = LoggedRun("new", log_of(f"step {n} loss {9 - n / 10} elapsed {2 * n}s" for n in range(30)))
    found = LogDiff(old, new)
    rows = {name: cells for name, *cells in log_diffs.rows(found)}
    assert (rows["epochs/s"], rows["steps/s"]) == (["0.02000", ""], ["", "0.5000"])
    assert rows["steps/s with all pauses"] == ["", "0.5000"] and found.speedup is None


@pytest.mark.parametrize("fields", [{"count_per_step": 0}, {"time_format": "mm"}])
def test_an_import_refuses_a_unit_that_is_none(fields):
    Path("log").touch()
    with pytest.raises(InputError, match=next(iter(fields))):
        plan_config({"imports": {"theirs": {"log": "log", "fields": fields}}})


def test_a_spreadsheets_serial_dates_are_not_taken_for_seconds():
    log = log_of(["step,timestamp,loss", *(f"{n},{46085 + 2 * n / 86400},2.5" for n in range(40))])
    assert asks_for(log, "may count days")


@pytest.mark.parametrize("mark", [".", "\xa0"])
def test_a_spreadsheets_marks_between_thousands_are_no_decimal_points(mark):
    rows = (f"{n};{2 * n};{64 * n:,};2#5".replace(",", mark).replace("#", ",") for n in range(40))
    assert log_of(["step;elapsed;consumed_samples;loss", *rows]).samples_per_s == 32
