"""Speed and memory of `stepbench kernels` on large traces, beside HolisticTraceAnalysis (HTA)."""

import contextlib
import gzip
import json
import math
import os
import shutil
import statistics
import struct
import subprocess
import sys
import time
import zlib
from pathlib import Path

import psutil

import any_trainers
import trainers

KERNELS = [sys.executable, "-m", "stepbench", "kernels"]
REAL_TRACE = "kineto/a100-resnet-ddp-nccl.json.gz"
# The answers that `stepbench kernels` gives.
HTA = """
import json
from hta.trace_analysis import TraceAnalysis
analysis = TraceAnalysis(trace_dir="traces", include_last_profiler_step=True)
analysis.get_gpu_kernel_breakdown(visualize=False)
analysis.get_comm_comp_overlap(visualize=False)
print(json.dumps(analysis.get_temporal_breakdown(visualize=False).iloc[0].to_dict()))
"""
# A child's peak starts at its parent's size, so a small parent starts it. Sampling would miss the peak.
WATCH = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""
CALLS_PER_STEP = 2000


def measured(command):
    """Seconds, the peak resident MiB of its largest process, and the line that was printed last."""
    done = subprocess.run([sys.executable, "-c", WATCH, *command], capture_output=True, text=True)
    assert not done.returncode, done.stderr
    *_, answer, figures = done.stdout.splitlines()
    return *map(float, figures.split()), answer


def peak_of_all(command):
    """The peak MiB of a command and its children together. Sampling takes time, so this run is not timed."""
    process, peak = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL), 0
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak = max(peak, sum(each.memory_full_info().pss for each in [process, *process.children(True)]))
        time.sleep(0.01)
    assert not process.returncode
    return peak / 2**20


def cost(command):
    seconds, largest, _ = measured(command)
    return seconds, max(largest, peak_of_all(command))


def event(cat, name, pid, tid, ts, dur, args):
    return (
        f'  {{\n    "ph": "X", "cat": "{cat}", "name": "{name}", "pid": {pid}, "tid": {tid},\n'
        f'    "ts": {ts}, "dur": {dur},\n    "args": {{\n      {args}\n    }}\n  }},\n'
    )


def call(number):
    """An operator inside another, its launch, the arrow to its kernel, and the kernel."""
    ts, ids = 1_000_000 + 50 * number, f'"External id": {number + 1}'
    operator, kernel, stream, dur = "aten::add", f"void elementwise_kernel<{number % 97}, float>(int)", 7, 12
    if number % 4 == 0:
        operator, kernel, dur = "aten::mm", f"sm90_gemm_bf16_tile{number % 13}", 40
    elif number % 50 == 1:
        operator, kernel, stream, dur = "record_param_comms", "ncclDevKernel_AllReduce_Sum_f32", 20, 600
    shapes = (
        f'{ids}, "Sequence number": {number}, "Input type": ["float", "float"], '
        f'"Input Dims": [[{64 * (1 + number % 7)}, 512], [512, 1024]], "Input Strides": [[512, 1], [1024, 1]]'
    )
    launch = f'{ids}, "correlation": {number + 1}'
    details = (
        f'{launch}, "device": 0, "context": 1, "stream": {stream}, "registers per thread": 32, '
        '"shared memory": 0, "blocks per SM": 3.5, "grid": [392, 1, 1], "block": [128, 1, 1]'
    )
    arrow = {"ph": "s", "id": number + 1, "pid": 9, "tid": 9, "ts": ts + 4, "cat": "ac2g", "name": "ac2g"}
    return (
        event("cpu_op", "autograd::engine::evaluate_function", 9, 9, ts + 1, 30, ids)
        + event("cpu_op", operator, 9, 9, ts + 2, 20, shapes)
        + event("cuda_runtime", "cudaLaunchKernel", 9, 9, ts + 4, 5, f'{launch}, "cbid": 211')
        + f"  {json.dumps(arrow)},\n"
        + event("kernel", kernel, 0, stream, ts + 10, dur, details)
    )


def write_trace(megabytes):
    path = Path("traces/rank0.json")
    path.parent.mkdir(exist_ok=True)
    with path.open("w") as file:
        file.write('{"schemaVersion": 1, "distributedInfo": {"rank": 0}, "traceEvents": [\n')
        step = 0
        while file.tell() < megabytes * 10**6:
            first = step * CALLS_PER_STEP
            span = 1_000_000 + 50 * first, 50 * CALLS_PER_STEP
            file.write(event("user_annotation", f"ProfilerStep#{step}", 9, 9, *span, '"External id": 0'))
            file.writelines(map(call, range(first, first + CALLS_PER_STEP)))
            step += 1
        file.write('  {"ph": "i", "name": "Record Window End", "pid": "", "tid": "", "ts": 0}\n]}\n')
    return path


def repeat_real_trace(times):
    """Writes ResNet-50's trace from an A100 several times over, with later times and new ids each time."""
    trace = json.loads(gzip.decompress(Path(os.environ["STEPBENCH_CORPUS"], REAL_TRACE).read_bytes()))
    events = trace["traceEvents"]
    spans = [(each["ts"], each["ts"] + each["dur"]) for each in events if each["ph"] == "X"]
    length = max(end for _, end in spans) - min(start for start, _ in spans)

    def later(event, turn):
        moved = event | {"ts": round(event["ts"] + turn * length, 3)}
        if "args" in event:
            ids = event["args"].keys() & {"correlation", "External id"}
            moved["args"] = event["args"] | {key: event["args"][key] + turn * 10**6 for key in ids}
        if event["name"].startswith("ProfilerStep#"):
            moved["name"] = f"ProfilerStep#{int(event['name'].partition('#')[2]) + 10 * turn}"
        return moved

    trace["traceEvents"] = [later(event, turn) for turn in range(times) for event in events]
    path = Path("traces/rank0.json")
    path.parent.mkdir(exist_ok=True)
    with path.open("w") as file:
        json.dump(trace, file, indent=1)
    return path


def bench_trace_reading_beside_hta():
    """Times whole processes in turns, on a real trace, with the tables that a user gets."""
    python = os.environ.get("HTA_PYTHON", sys.executable)
    if "STEPBENCH_CORPUS" not in os.environ or subprocess.run([python, "-c", "import hta"]).returncode:
        yield f"needs {REAL_TRACE} in STEPBENCH_CORPUS, and HolisticTraceAnalysis 0.5 here or in HTA_PYTHON"
        return
    path = repeat_real_trace(10)
    timeline = json.loads(measured([*KERNELS, "--json", path])[2])["timeline"]
    commands = [*KERNELS, path], [python, "-c", HTA]
    turns = [[measured(command) for command in commands] for _ in range(5)]
    answer = json.loads(turns[0][1][2])
    # HTA rounds each kernel's times inwards, to whole microseconds.
    assert math.isclose(timeline["span_ns"], 1000 * answer["kernel_time(us)"], rel_tol=1e-4)
    assert math.isclose(timeline["compute_ns"], 1000 * answer["compute_time(us)"], rel_tol=0.03)
    (seconds, peak), (their_seconds, their_peak) = (
        [statistics.median(run[figure] for run in runs) for figure in (0, 1)]
        for runs in zip(*turns, strict=True)
    )
    peak, their_peak = max(peak, peak_of_all(commands[0])), max(their_peak, peak_of_all(commands[1]))
    ratios = sorted(theirs[0] / ours[0] for ours, theirs in turns)
    yield f"{path.stat().st_size / 1e6:.0f} MB in {seconds:.2f} s and {peak:.0f} MiB"
    yield f"HTA in {their_seconds:.1f} s and {their_peak:.0f} MiB"
    yield f"{their_seconds / seconds:.1f}x as fast (target: 12x); by turn {ratios[0]:.1f} to {ratios[-1]:.1f}"
    yield f"{peak / their_peak:.0%} of its memory (target: 50%)"


def bench_trace_reading_by_size():
    for megabytes in (100, 300, 1000):
        seconds, peak = cost([*KERNELS, path := write_trace(megabytes)])
        each = f"{100 * seconds / megabytes:.2f} s and {100 * peak / megabytes:.0f} MiB per 100 MB"
        yield f"{megabytes} MB in {seconds:.1f} s and {peak:.0f} MiB: {each} (target: no rise)"
    with path.open("rb") as plain, gzip.open("trace.json.gz", "wb", compresslevel=1) as packed:
        shutil.copyfileobj(plain, packed)
    seconds, peak = cost([*KERNELS, "trace.json.gz"])
    yield f"the last, gzipped, in {seconds:.1f} s and {peak:.0f} MiB"


def bench_refusing_an_oversized_trace():
    text, packer = write_trace(20).read_bytes(), zlib.compressobj(1, wbits=-15)
    # A flushed block can be repeated, which saves packing gigabytes. No reader gets as far as the checksum.
    block, end = packer.compress(text) + packer.flush(zlib.Z_FULL_FLUSH), packer.flush()
    for gigabytes in (3, 10):
        repeats = gigabytes * 10**9 // len(text)
        trailer = struct.pack("<II", 0, repeats * len(text) % 2**32)
        Path("huge.json.gz").write_bytes(gzip.compress(b"")[:10] + block * repeats + end + trailer)
        started = time.perf_counter()
        done = subprocess.run([*KERNELS, "huge.json.gz"], capture_output=True, text=True)
        seconds = time.perf_counter() - started
        assert "unpacks to over" in done.stderr, done.stderr
        yield f"a gzip of {gigabytes} GB is refused in {seconds:.1f} s"


def bench_reading_a_long_log():
    for megabytes in (100, 1000):
        with Path("train.log").open("w") as file:
            file.writelines(f"{line}\n" for line in trainers.megatron(trainers.steps(3900 * megabytes)))
        seconds, peak, found = measured([*KERNELS[:3], "log", "--json", "train.log"])
        assert abs(json.loads(found)["steps_per_s"] * trainers.STEP_S - 1) < 1e-6
        yield f"{Path('train.log').stat().st_size / 1e6:.0f} MB in {seconds:.0f} s and {peak:.0f} MiB"


def bench_reading_a_long_log_of_any_trainer():
    for megabytes in (15, 100):
        with Path("train.log").open("w") as file:
            lines = any_trainers.detectron2(trainers.steps(5600 * megabytes, every=500))
            file.writelines(f"{line}\n" for line in lines)
        seconds, peak, found = measured([*KERNELS[:3], "log", "--json", "train.log"])
        assert abs(json.loads(found)["steps_per_s"] * trainers.STEP_S - 1) < 1e-6
        yield f"{Path('train.log').stat().st_size / 1e6:.0f} MB in {seconds:.0f} s and {peak:.0f} MiB"
