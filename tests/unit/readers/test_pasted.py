"""ncu's text, torch's own table, rocprofv3's JSON, and what a profile says of its own gaps."""

import csv
import io
import json
import random
import sqlite3
from pathlib import Path

import pytest
import torch

from stepbench.errors import InputError
from stepbench.readers.categories import Categories
from stepbench.readers.files import Truncated
from stepbench.readers.profiles import read_profile
from stepbench.records import Kernel
from traces import launching

NCU = """==PROF== Connected to process 7
[7] python@127.0.0.1
  void add<(int)4>(int, float) (864, 1, 1)x(256, 1, 1), Context 1, Stream 7, Device 0, CC 8.0
    Metric Name               Metric Unit Metric Value
    Elapsed Cycles                  cycle       15,606
    Duration                      usecond        14.46
  sgemm, 2021-Mar-05 10:11:12, Context 1, Stream 7
    Duration                           ms         1.50
  lost (1, 1, 1)x(1, 1, 1), Context 1, Stream 7, Device 0, CC 8.0
    Duration                      usecond      (!) nan
  sgemm (2, 1, 1)x(32, 1, 1), Device 0, CC 8.0, Invocations 3
    Metric Name   Metric Unit Minimum Maximum Average
    Duration          usecond    1.00    3.00    2.00
"""
AVERAGES = """
----------------  ----------  --------  -----------  ---------  ------------  ---------  -----------  ----------
   Name  Self CPU %  Self CPU  CPU total %  CPU total  CPU time avg  Self CUDA  Self CUDA %  CUDA total  CUDA time avg  CPU Mem  # of Calls
----------------  ----------  --------  -----------  ---------  ------------  ---------  -----------  ----------
  ProfilerStep*   0.00%  0.000us   0.00%  0.000us  0.000us  9.000ms  90.00%  9.000ms  4.500ms       0 b   4
  ProfilerStep*   1.00%  1.000ms  90.00%  9.000ms  4.500ms  0.000us   0.00%  9.000ms  4.500ms       0 b   2
        forward   0.00%  0.000us   0.00%  0.000us  0.000us  8.000ms  80.00%  8.000ms  4.000ms       0 b   2
        forward   1.00%  1.000ms  50.00%  5.000ms  2.500ms  0.000us   0.00%  8.000ms  4.000ms  -1.48 Mb   2
       aten::mm   2.00%  2.000ms   3.00%  3.000ms  1.000ms  6.000ms  60.00%  6.000ms  2.000ms       0 b   3
   ampere_sgemm   0.00%  0.000us   0.00%  0.000us  0.000us  6.000ms  60.00%  6.000ms  2.000ms       0 b   3
 triton_poi_add   1.00%  1.000ms   1.00%  1.000ms  1.000ms  3.000ms  30.00%  3.000ms  3.000ms       0 b   1
 triton_poi_add   0.00%  0.000us   0.00%  0.000us  0.000us  3.000ms  30.00%  3.000ms  3.000ms       0 b   1
Memcpy HtoD (Pageable -> Device)  0.00%  0.000us  0.00%  0.000us  0.000us  1.000ms  10.00%  1.000ms  1.000ms  0 b  1
----------------  ----------  --------  -----------  ---------  ------------  ---------  -----------  ----------
Self CPU time total: 10.000ms
Self CUDA time total: 10.000ms
"""  # noqa: E501


def dispatch(kernel, start, end):
    launched = {"agent_id": {"handle": 5}, "kernel_id": kernel}
    return {"kind": 11, "start_timestamp": start, "end_timestamp": end, "dispatch_info": launched}


ROCPROF = json.dumps(
    {
        "rocprofiler-sdk-tool": [
            {
                "agents": [{"id": {"handle": 5}, "product_name": "MI300X"}, {"id": {"handle": 1}}],
                "kernel_symbols": [{"kernel_id": 9, "formatted_kernel_name": "Cijk_A"}, {"kernel_id": 1}],
                "buffer_records": {
                    "kernel_dispatch": [dispatch(9, 100, 130), dispatch(9, 150, 160)],
                    "memory_copy": [
                        dispatch(0, 160, 200)
                        | {"operation": 3, "src_agent_id": {"handle": 5}, "dst_agent_id": {"handle": 1}}
                    ],
                },
            }
        ]
    },
    indent=1,
)
CSV = {
    "nsys": 'Time (%),Total Time (ns),Instances,Avg (ns),Name\n75.0,30,2,15,"f<a, b>"\n25.0,10,1,10,g\n',
    "nsys trace": 'Start (ns),Duration (ns),CorrId,Device,Name\n5,30,1,A,"f<a, b>"\n50,10,2,A,g\n',
    "nvprof": 'Type,Time(%),Time,Calls,Avg,Name\n,%,ns,,ns,\nGPU activities,75,30,2,15,"f<a, b>"\nGPU activities,25,10,1,10,g\n',  # noqa: E501
    "ncu": 'ID,Process ID,Kernel Name,Metric Name,Metric Unit,Metric Value\n0,7,"f<a, b>",Duration,ns,30\n1,7,g,Duration,ns,10\n',  # noqa: E501
    "rocprof": 'Name,Calls,TotalDurationNs,AverageNs,Percentage\n"f<a, b>",2,30,15,75\ng,1,10,10,25\n',
    "rocprofv3": 'Kind,Agent_Id,Kernel_Name,Start_Timestamp,End_Timestamp\nK,1,"f<a, b>",5,35\nK,1,g,50,60\n',
}


def test_ncus_text_is_read_by_launch_and_by_kernel(read):
    profile = read(NCU)
    assert profile.kernels == [
        Kernel("sgemm", 4, 1_506_000),
        Kernel("void add<(int)4>(int, float)", 1, 14_460),
    ]
    assert "1 launches have no duration" in profile.notes[0]


def test_a_table_of_averages_counts_neither_operators_nor_ranges(read):
    profile = read(AVERAGES)
    assert read(AVERAGES.replace(" ", "\xa0")) == profile
    assert profile.kernels == [Kernel("ampere_sgemm", 3, 6_000_000), Kernel("triton_poi_add", 1, 3_000_000)]
    assert (profile.copies[0].total_ns, profile.steps, profile.notes) == (1_000_000, 2, [])


def test_a_table_whose_row_limit_dropped_kernels_says_so(read):
    notes = read("".join(line for line in AVERAGES.splitlines(True) if "sgemm" not in line)).notes
    assert "its rows hold 40% of the 10 ms" in notes[0] and "row_limit=-1" in notes[0]


def test_in_a_table_without_kernels_operators_stand_in(read):
    profile = read(
        "".join(
            line
            for line in AVERAGES.splitlines(True)
            if "0.00%  0.000us   0.00%" not in line and "Memcpy" not in line
        )
    )
    assert profile.kernels == [Kernel("aten::mm", 3, 6_000_000), Kernel("triton_poi_add", 1, 3_000_000)]
    assert "operators stand in" in profile.notes[0]


def test_torchs_own_table_of_a_cpu_gives_its_self_times(read):
    with torch.profiler.profile(record_shapes=True, profile_memory=True) as profiler:
        torch.ones(99, 99) @ torch.ones(99, 99)
    averages = profiler.key_averages(group_by_input_shape=True)
    profile = read(averages.table(row_limit=-1))
    (product,) = (each for each in averages if each.key == "aten::mm")
    (found,) = (each for each in profile.kernels if each.name == "aten::mm")
    assert profile.on_cpu and found.total_ns == pytest.approx(1000 * product.self_cpu_time_total, rel=1e-3)


def test_rocprofv3s_json_gives_kernels_copies_and_the_device(read):
    profile = read(ROCPROF)
    assert (profile.kernels, profile.device) == ([Kernel("Cijk_A", 2, 40)], "MI300X")
    assert (profile.copies, profile.timeline.idle_ns) == ([Kernel("MEMORY_COPY_DEVICE_TO_HOST", 1, 40)], 20)
    with pytest.raises(Truncated):
        read(ROCPROF[:-40])


@pytest.mark.parametrize("text", [NCU, AVERAGES, ROCPROF], ids=["ncu", "averages", "rocprofv3"])
def test_a_damaged_file_gives_a_message_or_no_time_that_was_not_there(read, text):
    whole = {kernel.name: kernel.total_ns for kernel in read(text).kernels}
    for seed in range(150):
        draw = random.Random(seed)
        cut = draw.randrange(len(text))
        line_end = text.find("\n", cut) + 1
        damaged = draw.choice(
            [text[:cut], text[:cut] + text[line_end:], text[:line_end] + "step 3 of 9\n" + text[line_end:]]
        )
        try:
            profile = read(damaged)
        except InputError:
            continue
        assert profile.notes or sum(kernel.total_ns for kernel in profile.kernels) <= sum(whole.values()), (
            seed
        )


@pytest.mark.parametrize("tool", CSV)
@pytest.mark.parametrize("case", [str.lower, str.upper, str])
def test_columns_may_come_in_any_order_and_letter_case(read, tool, case):
    header, *rows = csv.reader(CSV[tool].splitlines())
    expected = read(CSV[tool])
    assert [(kernel.name, kernel.total_ns) for kernel in expected.kernels] == [("f<a, b>", 30), ("g", 10)]
    for seed in range(8):
        order = random.Random(seed).sample(range(len(header)), len(header))
        csv.writer(text := io.StringIO()).writerows(
            [row[n] for n in order] for row in [list(map(case, header)), *rows]
        )
        assert read(text.getvalue()) == expected


def test_utf_16_is_named(read):
    with pytest.raises(InputError, match="is in UTF-16"):
        read(CSV["nsys"].encode("utf-16"))


def test_a_trace_may_have_any_amount_of_metadata_before_its_events(read):
    trace = {"environment": "x" * 3_000_000, "traceEvents": launching([("aten::mm", None, "sgemm", 5)])}
    assert read(json.dumps(trace)).kernels == [Kernel("sgemm", 1, 5000)]


@pytest.mark.parametrize("layout", [",", "  "])
@pytest.mark.parametrize(
    ("direct", "graphs", "words"),
    [(30, 10, "--cuda-graph-trace=node"), (5, 10, None), (90, 0, "30 kernels of 90"), (31, 0, None)],
)
def test_an_nsys_table_shows_that_kernels_are_missing(read, layout, direct, graphs, words):
    rows = [
        "Time (%)|Total Time (ns)|Num Calls|Avg (ns)|Name",
        f"50.0|900|{direct}|30|cudaLaunchKernel",
        f"50.0|900|{graphs}|30|cudaGraphLaunch_v10000",
        "",
        "Time (%)|Total Time (ns)|Instances|Avg (ns)|Name",
        "100.0|900|30|30|sgemm",
    ]
    notes = read("\n".join([*rows, ""]).replace("|", layout)).notes
    assert [words in note for note in notes] == [True] if words else not notes


def test_a_database_and_a_trace_show_it_too(read):
    with sqlite3.connect("db") as database:
        database.executescript(
            "CREATE TABLE StringIds (id, value); INSERT INTO StringIds VALUES (1, 'cudaGraphLaunch_v10000');"
            "CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME (nameId);"
            "INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES (1)"
        )
    events = launching([("aten::mm", None, "sgemm", 5)])
    events.append({"ph": "X", "cat": "cuda_runtime", "name": "hipGraphLaunch", "ts": 9000, "dur": 1})
    for profile in (read_profile(Path("db")), read(json.dumps(events))):
        assert "1 CUDA graph launches hide their kernels" in profile.notes[-1]


def test_a_kernel_with_a_new_name_takes_the_category_of_its_operator(read):
    calls = [
        ("aten::mm", [[8, 4], [4, 2]], "next_years_kernel", 40),
        ("aten::bmm", None, "t128_swiGlu_sm120", 20),
        ("aten::addmm", None, "void at::native::elementwise_kernel", 10),
        ("mine::route", None, "unheard_of", 30),
    ]
    profile = read(json.dumps(launching(calls)))
    assert [kind for _, kind in Categories().of_all(profile)] == ["gemm", "other", "gemm", "element-wise"]
    assert (profile.gemms[0].total_ns, "30% of its time has no category" in profile.notes[0]) == (
        40_000,
        True,
    )
    assert Categories([("mine", "swiGlu")]).of_kernel(profile.kernels[2]) == "mine"
