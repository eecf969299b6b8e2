"""Stands in for the profiler that it is called as: takes its flags, runs the program, writes its files.

It records two calls of `sgemm` that take 1,000 ns plus the rank, and one of NCCL's. $STAND_IN names a fault.
"""

import argparse
import json
import os
import sqlite3
import subprocess
import sys
from pathlib import Path

TOOL, FAULT = Path(sys.argv[0]).name, os.environ.get("STAND_IN")
NS = 1000 + int(os.environ.get("RANK", 0))
KERNELS = [("sgemm", 0, NS), ("sgemm", 2000, 2000 + NS), ("ncclDevKernel_AllReduce", 2500, 4000)]
KERNELS *= FAULT != "empty"
NSYS_MAGIC, NCU_MAGIC = "NVIDIA Tegra Profiler Report\n", "NVR\0\n"


def run(words, valued, plain=""):
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for flag in valued.split():
        parser.add_argument(flag)
    for flag in plain.split():
        parser.add_argument(flag, action="store_true")
    parser.add_argument("program", nargs=argparse.REMAINDER)
    given = parser.parse_args(words)
    program = given.program[given.program[0] == "--" :]
    print(f"{TOOL} wraps rank {os.environ.get('RANK')} with {words}")
    if FAULT == "refused":
        sys.exit("==ERROR== ERR_NVGPUCTRPERM - no permission")
    if "PYTHONPATH" in os.environ:
        sys.exit("the tool's own Python would load the program's modules")
    if FAULT == "no driver":
        sys.exit(
            "==ERROR== Nsight Compute failed to connect to the CUDA driver (stub libcuda.so[.1] on path?)."
        )
    if FAULT == "locked" or "KINETO_USE_DAEMON" in os.environ:
        sys.exit("rocprofv3 failed: ROCPROFILER_STATUS_ERROR_CONFIGURATION_LOCKED")
    # rocprof joins its arguments, and has a shell split them.
    if status := subprocess.call(["sh", "-c", " ".join(program)] if TOOL == "rocprof" else program):
        sys.exit(status)
    return given


def write(path, header, rows):
    Path(path).write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n")


def nsys(words):
    if words[0] == "profile":
        flags = "--trace --sample --cuda-graph-trace --output --capture-range --capture-range-end"
        Path(run(words[1:], flags).output + ".nsys-rep").write_text(NSYS_MAGIC + json.dumps(KERNELS))
        return
    with sqlite3.connect(words[words.index("--output") + 1]) as database:
        database.execute("CREATE TABLE StringIds (id, value)")
        database.execute("CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (start, end, deviceId, demangledName)")
        for key, (name, start, end) in enumerate(stored(words)):
            database.execute("INSERT INTO StringIds VALUES (?, ?)", (key, name))
            database.execute("INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (?, ?, 0, ?)", (start, end, key))


def ncu(words):
    if "--import" in words:
        rows = [(n, 1, f'"{name}"', end - start) for n, (name, start, end) in enumerate(stored(words))]
        header = '"ID","Process ID","Kernel Name","gpu__time_duration.sum"\n"","","","ns"'
        write(words[words.index("--log-file") + 1], header, rows)
        return
    options = "--target-processes --metrics --kernel-name --export --profile-from-start"
    given = run(words, f"{options} --clock-control --cache-control")
    if KERNELS:
        Path(given.export + ".ncu-rep").write_text(NCU_MAGIC + json.dumps(KERNELS[:2]))


def stored(words):
    return json.loads(Path(next(word for word in words if word.endswith("-rep"))).read_text().split("\n")[1])


def nvprof(words):
    plain = "--profile-child-processes --print-gpu-trace --csv"
    given = run(words, "--normalized-time-unit --log-file --profile-from-start", plain)
    header = (
        '==1== Profiling result:\n"Start","Duration","Grid X","Device","Context","Stream","Name"\nns,ns,,,,,'
    )
    rows = [(start, end - start, 1, '"V100 (0)"', 1, 7, f'"{name}"') for name, start, end in KERNELS]
    write(given.log_file.replace("%p", "1"), header if rows else "No kernels were profiled.", rows)
    write(given.log_file.replace("%p", "2"), "==2== Profiling result:\nNo kernels were profiled.", [])


def rocprof(words):
    rows = [(n, name, 2, start, end) for n, (name, start, end) in enumerate(KERNELS)]
    write(run(words, "-o", "--stats").o, "Index,KernelName,gpu-id,BeginNs,EndNs", rows)


def rocprofv3(words):
    given = run(words, "--output-format -d -o", "--kernel-trace --stats")
    path = f"{given.d}/{given.o.replace('%pid%', '1')}_kernel_trace.csv"
    rows = [("KERNEL_DISPATCH", 2, *kernel) for kernel in KERNELS]
    write(path, "Kind,Agent_Id,Kernel_Name,Start_Timestamp,End_Timestamp", rows)


if sys.argv[1] in ("--version", "--help"):
    print(f"{TOOL} version {os.environ.get('STAND_IN_RELEASE', '2025.2.1')}")
else:
    globals()[TOOL](sys.argv[1:])
