import json
from pathlib import Path

import pytest
from pytest import approx

from stepbench.readers.files import UnknownFormat
from stepbench.readers.logs import read_log


def log_of(*lines, format=None, end="\r\n"):
    Path("log").write_text("\ufeffBatch size: 3\r\n" + "\r\n".join(lines) + end)
    return read_log(Path("log"), format)


def rates(log):
    return log.format, log.scope, log.samples_per_s, log.steps_per_s


def dit(time, step):
    return f"[\x1b[34m2024-01-01 {time}\x1b[0m] (step={step:07}) Train Loss: 0.2500, Train Steps/Sec: 9.99"


def test_dit_takes_its_rate_from_the_timestamps_of_the_last_run():
    log = log_of(dit("09:00:00", 900), dit("10:00:00", 100), dit("10:00:30", 200), dit("10:01:40", 300))
    assert rates(log) == ("dit", "global", None, 2)
    assert [(step.step, step.seconds) for step in log.steps] == [(100, 0), (200, 30), (300, 100)]
    assert log.notes == ["it holds 2 runs, and the last one counts"]


def test_the_dit_fork_gives_only_a_closing_rate():
    assert rates(log_of("Done!", "512.50 samples/s (20.1s)")) == ("dit", "global", 512.5, None)
    log = log_of("image_size:256,world_size:8,batch_size:256,512.00 samples/s (20.1s)")
    assert (log.samples_per_s, log.steps_per_s, log.ranks) == (512, 2, 8)


def paddle(time, epoch, step, iteration, rank=0):
    return (
        f"2023-01-01 10:{time}.000 | INFO | m:do_train:1 - Train: Rank: {rank}, epoch: {epoch}, "
        f"step: {step}, lr: 0.001, loss: 4.5, batch_size: 8, accum: 2, step_cost: 0.5, iter: {iteration}, "
        "total: 99, batch_cost: 0.5, samples: 8, ips: 16.0 samples/s"
    )


def test_paddlespeech_counts_samples_within_epochs_and_not_its_ips():
    log = log_of(
        *(paddle("00:00", 0, 5, 10), paddle("00:04", 0, 15, 30)),
        *(paddle("09:00", 1, 55, 10), paddle("09:06", 1, 65, 30)),
        paddle("09:09", 1, 75, 50)[:90],
    )
    assert rates(log) == ("paddlespeech", "per_rank", 40 * 8 / 10, 20 / 10)
    assert (log.facts, len(log.steps)) == ({"logged_ips": 16}, 4)
    assert "1 step lines are cut short" in log.notes[0]


def ort(step, ms):
    return (
        f"Stage 0, Round 0, Step: {step}, epoch: 0, batch: {step}/9, shard_iteration: 1/2, "
        f"time: {ms:.2f} ms, throughput: 1.00 ex/sec \nTraining data range: [{4 * step} - {4 * step + 4})"
    )


def test_onnxruntime_without_a_summary_follows_the_slowest_rank_after_the_first_step():
    loss = "Step: 0, #examples: 8, total_loss: 10.5000, mlm_loss: 9.8000, nsp_loss: 0.7000 "
    log = log_of(ort(0, 9000), ort(1, 100), ort(1, 200), ort(2, 300), loss, ort(2, 250))
    assert rates(log) == ("onnxruntime", "per_rank", 16, 4)
    assert [(step.step_ms, step.loss) for step in log.steps] == [(9000, None), (200, None), (300, 10.5)]


def ort_summary(stabilised):
    kinds = {"": 10, "Stabilized ": stabilised, "EndToEnd ": 0, "Average Step ": 5}
    return "Batch size: 4\n" + "\n".join(f"{k}Throughput: {v} Examples / Second" for k, v in kinds.items())


def test_onnxruntime_prefers_the_stabilised_throughput_of_the_last_phase():
    log = log_of(ort(0, 1), ort_summary(7), ort(0, 1), ort_summary(24), ort_summary(20))
    assert (*rates(log), log.ranks) == ("onnxruntime", "per_rank", 20, 5, 2)


@pytest.mark.parametrize("indent", [None, 2])
def test_onnxruntime_may_give_its_figures_as_json(indent):
    figures = {"BatchSize": 4, "EndToEndThroughput": 0, "StabilizedThroughput": 20.0, "Throughput": 10}
    assert rates(log_of(json.dumps(figures, indent=indent))) == ("onnxruntime", "per_rank", 20, 5)


def dll(second, step):
    return (
        f"Iteration: 5%|#\rDLL 2021-01-01 10:00:{second:02}.000000 - Training Epoch: 0 "
        f"Training Iteration: {step}  average_loss : 9.5  step_loss : 9.4  learning_rate : 1e-05 "
    )


DLL = (
    "DLL 2021-01-01 09:59:00.0 - PARAMETER Config : ['Namespace(gradient_accumulation_steps=4)'] ",
    "DLL 2021-01-01 09:59:00.0 - PARAMETER batch_size_per_gpu : 16 ",
    *(dll(0, 1), dll(2, 1), dll(4, 2)),
    "DLL 2021-01-01 10:00:05.0 -  e2e_train_time : 65.0 s training_sequences_per_second : 250.5 sequences/s",
)


def test_dllogger_has_a_global_summary_and_counts_an_overflow_as_a_step():
    log = log_of(*DLL)
    assert rates(log) == ("dllogger", "global", 250.5, 0.5)
    assert (log.steps[-1].loss, log.steps[-1].lr) == (9.5, 1e-5)


def test_dllogger_with_a_cut_summary_falls_back_on_one_ranks_counters():
    log = log_of(*DLL[:-1], DLL[-1].removesuffix("0.5 sequences/s"), end="")
    assert rates(log) == ("dllogger", "per_rank", 0.5 * 4 * 16, 0.5)
    assert "no summary" in log.notes[0]


def test_dllogger_may_write_json_lines():
    entries = [
        *(("10", [0, 1], {"average_loss": 0.0}), ("18", [0, 3], {"average_loss": 9.5})),
        ("19", [], {"training_sequences_per_second": 250.5}),
    ]
    lines = [json.dumps({"timestamp": time, "step": step, "data": data}) for time, step, data in entries]
    log = log_of(*(f"DLLL {line}" for line in lines), 'DLLL {"timest')
    assert rates(log) == ("dllogger", "global", 250.5, 0.25)
    assert [step.loss for step in log.steps] == [None, 9.5]
    assert "1 lines are cut short" in log.notes[0]


def test_the_bert_of_2019_gives_losses_and_a_throughput_with_a_warning():
    log = log_of(
        "Step:1 Average Loss = 11.25 Step Loss = 11.5 LR 3e-06",
        "Step:2 Average Loss = nan Step Loss = nan LR 6e-06",
        "Total Steps:2.0 Final Loss = 10.5",
        " training throughput phase1: 812.5 sequences/second",
    )
    assert rates(log) == ("nvidia_bert", "global", 812.5, None)
    assert ([step.loss for step in log.steps], log.facts["final_loss"]) == ([11.25, None], 10.5)
    assert "too high by the accumulation factor" in log.notes[0]


def test_the_overlap_test_counts_its_slowest_rank_and_keeps_a_failed_check():
    times = (f"[rank:{rank}] Avg. GPU time for GEMM + x: {ms} ms" for rank, ms in enumerate([2.0, 4.0, 3.0]))
    log = log_of("NUMERICAL CHECK FAILED: too far", "[GLOBAL] NUMERICAL CHECK PASSED: fine", *times)
    assert (*rates(log), log.parity.state) == ("transformer_engine", "global", None, 250, "fail")


def test_the_overlap_fork_gives_its_parts():
    log = log_of(
        "[rank:0] individual GPU time for GEMM + x: with overlap = 2.9 ms (allreduced Toverlap = 3.0 ms), "
        "without_overlap = 4.9 ms (allreduced Tnon-overlap = 5.0 ms), Tgemm  = 2.0 ms, Tcomm = 3.0 ms"
    )
    assert [log.facts[f"{part}_ms"] for part in ("step", "serial", "gemm", "comm")] == [3, 5, 2, 3]
    assert log.steps_per_s == approx(1000 / 3)


def test_a_log_without_a_rate_says_so():
    assert "it gives no rate" in log_of("DiT Parameters: 1,000").notes[0]


def test_other_programs_lines_are_no_known_format():
    with pytest.raises(UnknownFormat, match="is in no known format"):
        log_of("Throughput: 5", "#examples: 9", "GPU time for step: 3 ms")
    with pytest.raises(UnknownFormat, match="has no line of the format dit"):
        log_of(*DLL, format="dit")


def test_a_pause_is_not_training_time():
    times = ("09:00:00", "09:01:40", "09:03:20", "12:00:00", "12:01:40")
    log = log_of(*(dit(time, 100 * n) for n, time in enumerate(times, 1)))
    assert log.steps_per_s == 1 and "pauses of up to 177 minutes are left out" in log.notes
