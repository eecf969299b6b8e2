"""Real files, against totals that were worked out without stepbench."""

import csv
import functools

import pytest
from pytest import approx

from stepbench.readers.categories import OTHER, Categories
from stepbench.readers.files import NoTimes
from stepbench.readers.logs import read_log
from stepbench.readers.profiles import read_profile

CATEGORIES = Categories()
profile_of = functools.cache(read_profile)


def truth(path):
    with path.open(newline="") as file:
        rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    assert rows
    return rows


@pytest.mark.parametrize("folder", [".", "more"])
def test_every_profile_has_its_true_totals(corpus, folder):
    corpus = corpus / folder
    for row in truth(corpus / "TRUTH.tsv"):
        if row["note"].startswith("metrics only"):
            with pytest.raises(NoTimes):
                profile_of(corpus / row["file"])
            continue
        profile = profile_of(corpus / row["file"])
        found = {
            "distinct_kernels": len(profile.kernels),
            "kernel_calls": sum(kernel.calls for kernel in profile.kernels),
            "kernel_time_ns": sum(kernel.total_ns for kernel in profile.kernels),
            "copy_calls": sum(copy.calls for copy in profile.copies),
            "copy_time_ns": sum(copy.total_ns for copy in profile.copies),
        }
        top = profile.kernels[0] if profile.kernels else None
        if "top = first row" not in row["note"]:
            found["top_kernel_time_ns"] = top.total_ns if top else 0
        assert found == {key: int(row[key]) for key in found}, row["file"]
        assert (top.name if top else "") == row["top_kernel_name"], row["file"]
        assert "not read" not in str(profile.notes), row["file"]


def test_every_log_has_its_true_rates(corpus):
    for row in truth(corpus / "TRUTH-logs.tsv"):
        log = read_log(corpus / row["file"])
        found = {"step_lines": len(log.steps), "samples_per_s": log.samples_per_s}
        for key, value in (found | {"steps_per_s": log.steps_per_s}).items():
            if row[key]:
                assert round(value, len(row[key].partition(".")[2])) == float(row[key]), (row["file"], key)


def test_the_logs_of_todays_trainers_have_their_true_rates(corpus):
    for row in truth(corpus / "more/TRUTH-logs.tsv"):
        log = read_log(corpus / "more" / row["file"])
        for key in (key for key in ("samples_per_s", "steps_per_s") if row[key]):
            assert getattr(log, key) == approx(float(row[key]), rel=0.002), (row["file"], key)
    for name in ("hf-trainer/checkpoint-no-times.trainer_state.json", "mllog/deepseek-v3-no-times.out"):
        assert not read_log(corpus / "more" / name).has_rate


def test_half_of_the_blackwell_trace_is_matrix_products(corpus):
    entries = CATEGORIES.of_all(profile_of(corpus / "more/kineto/b200-moe-mxfp4.json.gz"))
    products = sum(kernel.total_ns for kernel, category in entries if category == "gemm")
    assert products / sum(kernel.total_ns for kernel, _ in entries) == approx(0.51, abs=0.005)


@pytest.mark.parametrize(
    "pattern",
    [
        *("kineto/*", "nvprof/deepspeech-train*", "nvprof/pytorch-*", "rocprof-v1/pytorch-*"),
        *("rocprof-v2-v3/*flash-attn_kernel*", "nsys/resnet18*", "nsys/h100*", "nsys/cnn*", "ncu/*conv*"),
    ],
)
def test_little_of_a_deep_learning_profile_is_other(corpus, pattern):
    paths = list(corpus.glob(pattern))
    assert paths
    for path in paths:
        kernels = profile_of(path).kernels
        other = sum(kernel.total_ns for kernel in kernels if CATEGORIES.of(kernel.name) == OTHER)
        assert other < 0.05 * sum(kernel.total_ns for kernel in kernels), path.name


@pytest.mark.parametrize(
    ("name", "microseconds"),
    [
        ("nccl-128ranks-rank0", (1222847, 675191, 210320, 59216, 396199)),
        ("mi300x-resnet-rccl", (86567.708, 2565.652, 25739.303, 15891.299, 71516.523)),
    ],
)
def test_timelines_equal_those_of_hta_and_of_exact_arithmetic(corpus, name, microseconds):
    found = profile_of(corpus / f"kineto/{name}.json.gz").timeline
    overlap_ns = found.comm_ns - found.exposed_comm_ns
    times = found.span_ns, found.idle_ns, found.compute_ns, overlap_ns, found.comm_ns
    # A float holds these traces' starts to about a nanosecond.
    assert [time / 1000 for time in times] == approx(microseconds, abs=0.05)


def test_logs_of_any_trainer_have_their_true_rates(corpus):
    rows = [row for row in truth(corpus / "structured/TRUTH.tsv") if row["steps_per_s"]]
    assert len(rows) == 5
    for row in rows:
        log = read_log(corpus / "structured" / row["file"])
        for key in (key for key in ("samples_per_s", "steps_per_s", "tokens_per_s") if row[key]):
            assert getattr(log, key) == approx(float(row[key]), rel=0.002), (row["file"], key)
