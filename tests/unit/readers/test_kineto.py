import gzip
import json
from pathlib import Path

import pytest

from stepbench.errors import InputError
from stepbench.readers.categories import Categories
from stepbench.readers.files import NoTimes, Truncated, UnknownFormat
from stepbench.readers.profiles import EMPTY, read_profile
from stepbench.records import Gemm, Kernel, Timeline


def listed(*events):
    keys = ("cat", "name", "ts", "dur", "tid", "args", "pid")
    return [{"ph": "X", **dict(zip(keys, event, strict=False))} for event in events]


def trace(*events):
    Path("trace.json.gz").write_bytes(gzip.compress(json.dumps({"traceEvents": listed(*events)}).encode()))
    return read_profile(Path("trace.json.gz"))


def shapes(*dims, dtype="float"):
    return {"Input Dims": dims, "Input type": [dtype] * len(dims)}


def test_on_a_cpu_each_operator_has_its_self_time():
    profile = trace(
        ("cpu_op", "linear", 0, 10, 1),
        ("cpu_op", "addmm", 1, 7, 1),
        ("cpu_op", "copy", 2, 1, 1),
        ("cpu_op", "addmm", 10, 3, 1),
        ("cpu_op", "copy", 2, 4, 2),
    )
    assert profile.on_cpu
    assert profile.kernels == [Kernel("addmm", 2, 9000), Kernel("copy", 2, 5000), Kernel("linear", 1, 3000)]


def test_on_a_gpu_only_kernels_and_copies_count():
    profile = trace(
        ("user_annotation", "ProfilerStep#1", 0, 50, 1),
        ("gpu_user_annotation", "ProfilerStep#1", 0, 50, 7),
        ("cpu_op", "mm", 0, 10, 1),
        ("kernel", "gemm", 5, 2.5, 7),
        ("gpu_memcpy", "Memcpy HtoD", 1, 1, 7),
    )
    assert (profile.kernels, profile.copies) == ([Kernel("gemm", 1, 2500)], [Kernel("Memcpy HtoD", 1, 1000)])
    assert (profile.steps, profile.on_cpu) == (1, False)


@pytest.mark.parametrize("is_bare_list", [False, True])
def test_a_trace_of_2021_has_other_names_for_everything(read, is_bare_list):
    epoch = 1_620_000_000_000_000
    product = {"Input dims": [[2, 3], [3, 4]], "Input type": ["float", "float"], "External id": 5}
    events = listed(
        ("Operator", "ProfilerStep#3", epoch, 50, "11"),
        ("Operator", "aten::mm", epoch + 1, 5, "11", product),
        ("Kernel", "sgemm", epoch + 10, 4, "stream 7", {"device": 0, "external id": 5}, 11),
        ("Kernel", "fill", epoch + 15, 0, "stream 7", {"device": 0}, 11),
        ("Memcpy", "Memcpy DtoH", epoch + 16, 2, "stream 7", {"device": 0}, 11),
    )
    profile = read("\ufeff" + json.dumps(events if is_bare_list else {"traceEvents": events}))
    assert profile.kernels == [Kernel("sgemm", 1, 4000), Kernel("fill", 1, 0)]
    assert (profile.steps, profile.timeline) == (1, Timeline(8000, 2000, 4000, 0, 0, 2000))
    assert profile.gemms == [Gemm(1, 2, 4, 3, "fp32", 1, 4000)]


def test_a_gemm_has_the_time_of_its_kernels_without_copies():
    half = "c10::BFloat16"
    profile = trace(
        ("cpu_op", "aten::addmm", 0, 9, 1, shapes([300], [100, 200], [200, 300], dtype=half)),
        ("cpu_op", "aten::mm", 10, 9, 1, shapes([100, 200], [200, 300], dtype=half)),
        ("cpu_op", "aten::bmm", 20, 9, 1, shapes([8, 2, 3], [8, 3, 4])),
        ("cpu_op", "aten::mm", 30, 9, 1),
        *(("cuda_runtime", "launch", ts, 1, 1, {"correlation": ts}) for ts in (1, 2, 3, 11, 21, 31)),
        ("cuda_runtime", "launch", 12, 1, 2, {"correlation": 12}),
        ("kernel", "direct_copy", 100, 7, 7, {"correlation": 1}),
        ("kernel", "gemm", 110, 3, 7, {"correlation": 2}),
        ("kernel", "splitKreduce", 120, 1, 7, {"correlation": 3}),
        ("kernel", "gemm", 130, 4, 7, {"correlation": 11}),
        ("kernel", "gemm of another thread", 140, 9, 7, {"correlation": 12}),
        ("kernel", "gemm", 150, 2, 7, {"correlation": 21}),
        ("kernel", "gemm without shapes", 160, 5, 7, {"correlation": 31}),
    )
    assert profile.gemms == [Gemm(1, 100, 300, 200, "bf16", 2, 8000), Gemm(8, 2, 4, 3, "fp32", 1, 2000)]
    assert profile.gemms[0].tflops == pytest.approx(24e6 / 8e-6 / 1e12)


def test_a_last_step_with_nothing_in_it_does_not_count():
    profile = trace(
        ("user_annotation", "ProfilerStep#1", 0, 2000, 1),
        ("cpu_op", "aten::mm", 5, 10, 1, shapes([2, 3], [3, 4])),
        ("user_annotation", "ProfilerStep#2", 2000, 5, 1),
    )
    assert (profile.steps, profile.step_ms) == (1, 2)
    assert profile.gemms == [Gemm(1, 2, 4, 3, "fp32", 1, 10_000)]


def test_kernels_that_lost_their_starts_stay_off_the_timeline():
    profile = trace(("kernel", "k", 0, 0, 7), ("kernel", "k", 0, 2, 7), ("kernel", "k", 10**12, 3, 7))
    assert (profile.kernels, profile.timeline.span_ns) == ([Kernel("k", 3, 5000)], 3000)
    assert profile.notes[0].startswith("2 calls have lost their times")


def test_kernels_that_overrun_each_other_get_a_note():
    assert "overlap" in trace(("kernel", "k", 1, 9, 7), ("kernel", "k", 5, 9, 7)).notes[0]
    assert trace(("kernel", "gemm", 1, 9, 7), ("kernel", "gemm", 5, 9, 8)).notes == []


def test_launches_without_kernels_are_not_taken_for_a_cpu_run():
    profile = trace(("cpu_op", "aten::mm", 0, 9, 1), ("cuda_runtime", "cudaLaunchKernel", 1, 1, 1))
    assert (profile.kernels, profile.on_cpu, profile.notes[0]) == ([], False, EMPTY)


def test_each_fault_of_a_trace_has_its_message(read):
    with pytest.raises(NoTimes):
        trace(("kernel", "k", 0, 0, 7))
    with pytest.raises(UnknownFormat, match="not from the PyTorch profiler"):
        trace(("blink", "paint", 1, 1, 1))
    with pytest.raises(InputError, match="mend line 2, where a name may hold an unescaped quote"):
        read('{"traceEvents": [\n{"name": "a "b" c"}]}')
    text = json.dumps({"traceEvents": listed(("kernel", "k", 1.5, 2, 7, {"grid": [1, None]}))})
    for end in range(len('{"traceEvents"'), len(text)):
        with pytest.raises(Truncated):
            read(text[:end])


def test_on_a_cpu_the_optimisers_operators_are_told_from_the_models():
    spans = [("cpu_op", "aten::mul_", 1, 2), ("user_annotation", "Optimizer.step#AdamW.step", 5, 9)]
    spans += [("cpu_op", "aten::mul_", 6, 3), ("cpu_op", "aten::mul_", 20, 2)]
    events = [dict(ph="X", cat=cat, name=name, ts=ts, dur=dur) for cat, name, ts, dur in spans]
    Path("cpu.json").write_text(json.dumps({"traceEvents": events}))
    found = Categories().of_all(read_profile(Path("cpu.json")))
    assert {category: kernel.total_ns for kernel, category in found} == {
        "element-wise": 4000,
        "optimiser": 3000,
    }
