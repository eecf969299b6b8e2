"""The text and CSV files of nvprof, nsys, ncu and rocprof."""

import csv
import gzip
import io
from collections import Counter

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from stepbench.errors import InputError
from stepbench.readers.files import NoTimes, Truncated, UnknownFormat
from stepbench.readers.profiles import EMPTY, numbers
from stepbench.records import Kernel, Timeline

seeded = settings(
    derandomize=True,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)

# Every file holds this work, some with a copy of 500 ns besides.
KERNELS = [Kernel("mul<a, b>(int)", 2, 3000), Kernel("add", 1, 1500)]

NVPROF_SUMMARY = """\
epoch 1 done
==7== Profiling result:
            Type  Time(%)      Time     Calls       Avg       Min       Max  Name
 GPU activities:   60.00%  3.0000us         2  1.5000us  1.0000us  2.0000us  mul<a, b>(int)
                   30.00%  1.5000us         1  1.5000us  1.5000us  1.5000us  add
                   10.00%     500ns         1     500ns     500ns     500ns  [CUDA memset]
      API calls:  100.00%  9.0000ms         3  3.0000ms  1.0000ms  5.0000ms  cudaLaunchKernel

==7== NVTX result:
            Type  Time(%)      Time     Calls       Avg       Min       Max  Name
 GPU activities:  100.00%  1.5000us         1  1.5000us  1.5000us  1.5000us  add
"""
NVPROF_OLDER = """\
==7== Profiling result:
Time(%)      Time     Calls       Avg       Min       Max  Name
 66.67%  3.0000us         2  1.5000us  1.0000us  2.0000us  mul<a, b>(int)
 33.33%  1.5000us         1  1.5000us  1.5000us  1.5000us  add

==7== API calls:
Time(%)      Time     Calls       Avg       Min       Max  Name
100.00%  9.0000ms         3  3.0000ms  1.0000ms  5.0000ms  cudaLaunchKernel
"""
NVPROF_CSV = """\
==7== Profiling result:
"Type","Time(%)","Time","Calls","Avg","Min","Max","Name"
,%,ms,,us,us,us,
"GPU activities",60.0,0.003,2,1.5,1,2,"mul<a, b>(int)"
"GPU activities",30.0,0.0015,1,1.5,1.5,1.5,"add"
"GPU activities",10.0,0.0005,1,0.5,0.5,0.5,"[CUDA memset]"
"API calls",100.0,9,3,3000,1000,5000,"cudaLaunchKernel"
"""
NVPROF_TRACE = """\
==7== Profiling result:
   Start  Duration  Grid Size  Block Size  Regs*   Size           Device   Context    Stream  Name
200.001s     500ns          -         -   -  4.0KB  GeForce GTX 123         1         7  [CUDA memset]
200.002s  1.0000us    (8 1 1)  (32 1 1)  16      -  GeForce GTX 123         1         7  mul<a, b>(int) [11]
200.002s  2.0000us    (8 1 1)  (32 1 1)  16      -  GeForce GTX 123         1         7  mul<a, b>(int) [12]
200.002s  1.5000us    (1 1 1)  (32 1 1)   8      -  GeForce GTX 123         1         7  add [13]

Regs: Number of registers.
"""
NVPROF_TRACE_CSV = """\
"Start","Duration","Grid X","Device","Context","Stream","Name","Correlation_ID"
ms,us,,,,,,
1.000,0.5,,"Card (0)","1","7","[CUDA memset]",1
1.001,1.0,8,"Card (0)","1","7","mul<a, b>(int)",2
1.002,2.0,8,"Card (0)","1","7","mul<a, b>(int)",3
1.005,1.5,1,"Card (0)","1","7","add",4
"""
NSYS_TEXT = """\
 Time (%)  Total Time (ns)  Num Calls  Avg (ns)  Name
 --------  ---------------  ---------  --------  ----------------
    100.0            9,000          3   3,000.0  cudaLaunchKernel

 Time (%)  Total Time (ns)  Instances  Avg (ns)   Style   Range
 --------  ---------------  ---------  --------  -------  -----
    100.0            9,000          1   9,000.0  PushPop  step

 Time (%)  Total Time (ns)  Instances  Avg (ns)  Name
 --------  ---------------  ---------  --------  --------------
     66.7            3,000          2   1,500.0  mul<a, b>(int)
     33.3            1,500          1   1,500.0  add

 Time (%)  Total Time (ns)  Count  Avg (ns)  Operation
 --------  ---------------  -----  --------  -------------
    100.0              500      1     500.0  [CUDA memset]
"""
NSYS_2019 = """\
CUDA Kernel Statistics (nanoseconds)

Time(%)  Total Time  Instances  Average  Name
-------  ----------  ---------  -------  --------------
   66,7       3.000          2   1500,0  mul<a, b>(int)
   33,3       1.500          1   1500,0  add
"""
NSYS_CSV = """\
Processing [r.sqlite] with [cuda_gpu_kern_gb_sum.py]...
Time (%),Total Time (us),Instances,GridXYZ,BlockXYZ,Name
44.4,2.0,1,   8    1    1,  32    1    1,"mul<a, b>(int)"
33.3,1.5,1,   1    1    1,  32    1    1,add
22.2,1.0,1,   4    1    1,  32    1    1,"mul<a, b>(int)"
"""
NSYS_TRACE = """\
Start (ns),Duration (ns),CorrId,GrdX,Device,Ctx,Strm,Name
100,500,1,,Card (0),1,7,[CUDA memset]
1000,1000,2,8,Card (0),1,7,"mul<a, b>(int)"
2000,2000,3,8,Card (0),1,7,"mul<a, b>(int)"
5000,1500,4,1,Card (0),1,7,add
"""
NCU_LONG = """\
==PROF== Disconnected from process 7
"ID","Process ID","Process Name","Kernel Name","Metric Name","Metric Unit","Metric Value","Rule Name"
"0","7","app","mul<a, b>(int)","Elapsed Cycles","cycle","1,700"
"0","7","app","mul<a, b>(int)","Duration","nsecond","1,000"
"0","7","app","mul<a, b>(int)","gpu__time_duration.sum","nsecond","1,000"
"1","7","app","mul<a, b>(int)","Duration","us","2.00"
"1","7","app","mul<a, b>(int)","","","","Bottleneck"
"2","7","app","add","Duration","us","1.50"
"""
NCU_RAW = """\
"ID","Process ID","Process Name","Kernel Name","gpu__time_duration.sum","launch__grid_size"
"","","","","us",""
"0","7","app","mul<a, b>(int)","1.0","8"
"1","7","app","mul<a, b>(int)","2.0","8"
"2","7","app","add","1.5","1"
"""
NCU_SUMMARY = """\
"Process ID","Process Name","Kernel Name","Invocations","Metric Name","Metric Unit","Average"
"7","app","mul<a, b>(int)","2","Duration","ns","1,500.00"
"7","app","add","1","Duration","ns","1,500.00"
"""
ROCPROF_STATS = """\
"Name","Calls","TotalDurationNs","AverageNs","Percentage"
"<barrier packet>",4,5500,1375,55.0
"mul<a, b>(int)",2,3000,1500,30.0
"add",1,1500,1500,15.0
"""
ROCPROF_DISPATCHES = """\
Index,KernelName,gpu-id,DispatchNs,BeginNs,EndNs,CompleteNs
0,"mul<a, b>(int)",2,1,1000,2000,9999
1,"mul<a, b>(int)",2,1,2000,4000,9999
2,"<barrier packet>",2,1,4000,5000,9999
3,"add",2,1,5000,6500,9999
"""
ROCPROFV2 = """\
Dispatch_ID,GPU_ID,Kernel_Name,Start_Timestamp,End_Timestamp
0,2,"mul<a, b>(int)",1000,2000
1,2,"mul<a, b>(int)",2000,4000
2,2,"add",5000,6500
"""
ROCPROFV3 = """\
"Guid","Kind","Agent_Id","Kernel_Name","Start_Timestamp","End_Timestamp"
"g","KERNEL_DISPATCH","Agent 2","add",5000,6500
"g","KERNEL_DISPATCH","Agent 2","mul<a, b>(int)",1000,2000
"g","KERNEL_DISPATCH","Agent 2","mul<a, b>(int)",2000,4000
"""
FILES = [
    ("nvprof summary text", NVPROF_SUMMARY),
    ("nvprof summary text", NVPROF_OLDER),
    ("nvprof summary csv", NVPROF_CSV),
    ("nvprof trace text", NVPROF_TRACE),
    ("nvprof trace csv", NVPROF_TRACE_CSV),
    ("nsys text", NSYS_TEXT),
    ("nsys text", NSYS_2019),
    ("nsys csv", NSYS_CSV),
    ("nsys csv", NSYS_TRACE),
    ("ncu long", NCU_LONG),
    ("ncu raw", NCU_RAW),
    ("ncu summary", NCU_SUMMARY),
    ("rocprof stats", ROCPROF_STATS),
    ("rocprof dispatches", ROCPROF_DISPATCHES),
    ("rocprofv2 dispatches", ROCPROFV2),
    ("rocprofv3 trace", ROCPROFV3),
]
each_file = pytest.mark.parametrize(("format", "text"), FILES, ids=[format for format, _ in FILES])


@each_file
def test_every_layout_gives_the_same_work_however_it_was_saved(read, format, text):
    windows = "\ufeffMy run, day 2\n\n" + text + "\n"
    for content in (text, windows.replace("\n", "\r\n"), gzip.compress(text.encode())):
        profile = read(content)
        assert (profile.format, profile.kernels) == (format, KERNELS)
        assert profile.copies == [Kernel("[CUDA memset]", 1, 500)] * ("memset" in text)


@each_file
def test_a_cut_inside_a_line_never_changes_the_totals_silently(read, format, text):
    for end in range(1, len(text), 7):
        if text[end - 1] != "\n":
            try:
                profile = read(text[:end])
            except InputError as error:
                assert isinstance(error, Truncated | UnknownFormat), text[:end]
            else:
                assert profile.kernels == KERNELS or "truncated" in str(profile.notes), text[:end]


def test_a_summary_that_lacks_whole_rows_says_so(read):
    assert "only 85% of the time" in read(ROCPROF_STATS.rpartition('"add"')[0]).notes[0]


def test_empty_timeless_truncated_and_unknown_files_get_four_messages(read):
    assert read("==7== Profiling result:\nNo kernels were profiled.\n").notes == [EMPTY]
    with pytest.raises(NoTimes, match=r"^file has no kernel times"):
        read("==7== Profiling result:\n==7== Metric result:\nInvocations  Metric Name\n")
    with pytest.raises(Truncated, match=r"^file is truncated: line 4"):
        read(ROCPROF_STATS[:-15])
    with pytest.raises(UnknownFormat, match=r"^file is in no known format"):
        read("name,age\nAda,36\n")


@pytest.mark.parametrize(
    "text",
    [
        NCU_RAW.replace("gpu__time_duration", "dram__bytes").replace('"us"', '"byte"'),
        "Index,KernelName,gpu-id,Wavefronts\n0,add,2,64\n",
        "Total (MB),Count,Avg (MB),Operation\n4.0,1,4.0,[CUDA memset]\n",
    ],
)
def test_counters_and_sizes_are_no_times(read, text):
    with pytest.raises(NoTimes):
        read(text)


def test_an_unknown_nvprof_table_is_not_an_empty_profile(read):
    with pytest.raises(UnknownFormat, match="from nvprof"):
        read("==7== Profiling result:\n   Start  Duration  Name\n1.0000ms  2.0000us  cudaMalloc\n")


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ('"add",1,n/a,1500,15.0', "line 4: 'n/a' is not a number"),
        ('"add",1,1500,15.0', "line 4: it has 4 cells"),
        ('"",1,1500,1500,15.0', "line 4: it names no kernel"),
        ('"add",1.5,1500,1500,15.0', "line 4: '1.5' is not a whole number"),
    ],
)
def test_a_row_that_cannot_be_read_is_refused_by_its_line(read, fault, message):
    with pytest.raises(InputError, match=message):
        read(ROCPROF_STATS.replace('"add",1,1500,1500,15.0', fault))


@pytest.mark.parametrize("line", ["step 12 took long", "Total,7,10000,4375,100"])
def test_a_line_that_is_no_kernel_is_left_out_with_a_note(read, line):
    profile = read(ROCPROF_STATS + line + "\n")
    assert profile.kernels == KERNELS
    assert profile.notes[0].endswith("row: 5")


def test_a_spreadsheet_may_save_semicolons_and_decimal_commas(read):
    text = "Time (%);Total Time (us);Instances;Name\n66,7;3,000;2;mul<a, b>(int)\n33,3;1,5;1;add\n;;;\n"
    assert read(text).kernels == KERNELS


def test_a_timestamp_that_a_spreadsheet_rounded_is_refused(read):
    with pytest.raises(InputError, match="rounded the timestamp"):
        read(ROCPROFV2.replace("5000", "5E+03"))


def test_rounded_starts_do_not_pile_up_the_kernels_of_a_stream(read):
    assert read(NVPROF_TRACE).timeline == Timeline(1_004_500, 999_500, 4500, 0, 0, 500)


def test_two_gpus_whose_names_are_cut_alike_stay_apart(read):
    assert read(NVPROF_TRACE.replace("1         7  add", "2        17  add")).devices == 2


def test_nsys_reports_of_the_same_work_count_once(read):
    by_base_name = NSYS_CSV.replace("<a, b>(int)", "")
    assert read(NSYS_CSV + by_base_name).kernels == KERNELS
    both = read(NSYS_CSV + "\n" + NSYS_TRACE)
    assert (both.kernels, both.timeline) == (KERNELS, Timeline(6400, 1400, 4500, 0, 0, 500))


def test_nsys_reports_of_other_work_add_up_with_a_note(read):
    profile = read(NSYS_CSV + NSYS_CSV.replace("1.5,", "1.6,"))
    assert profile.kernels[1] == Kernel("add", 2, 3100)
    assert profile.notes == ["its totals add up 2 kernel tables", *read(NSYS_CSV).notes]


@pytest.mark.parametrize(
    ("name", "copies"), [("hipMalloc", 0), ("KERNEL_DISPATCH", 0), ("CopyHostToDevice", 1)]
)
def test_rocprof_tables_of_other_things_hold_no_kernel(read, name, copies):
    profile = read(f'{ROCPROF_STATS.splitlines()[0]}\n"{name}",1,5,5,100\n')
    assert (profile.kernels, len(profile.copies)) == ([], copies)


def test_only_the_work_between_two_marks_counts(read):
    marks = '3,2,"mark",1500,1600\n4,2,"mark",4500,4600\n'
    assert read(ROCPROFV2 + marks, between="mark").kernels == [Kernel("mul<a, b>(int)", 1, 2000)]


@pytest.mark.parametrize(
    ("cell", "unit", "expected"),
    [
        *(("21,058,944", "ns", 21_058_944), ("1,2345,6789", "ns", 123_456_789), ("5.376", "ns", 5376)),
        *(("1.234,5", "us", 1_234_500), ("1 234.5", "us", 1_234_500), ("1.234", "us", 1234)),
        *(("1.5e+03", "ms", 1_500_000_000), ("2.5ms", "us", 2_500_000)),
    ],
)
def test_times_are_read_in_any_locale(cell, unit, expected):
    assert numbers.time_ns(cell, unit) == expected


def test_a_comma_that_may_mean_two_things_is_refused():
    with pytest.raises(ValueError, match="decimal comma or a thousands separator"):
        numbers.time_ns("1,234", "us")


names = st.text('ab<>(),;:" *', max_size=8).map(lambda middle: f"k{middle}k")


@seeded
@given(
    st.lists(st.tuples(names, st.integers(0, 2**60), st.integers(0, 10**10)), min_size=1, max_size=12),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_any_dispatches_sum_up_by_name(read, launches, delimiter, quoting):
    writer = csv.writer(text := io.StringIO(), delimiter=delimiter, quoting=quoting)
    writer.writerow(["Kind", "Agent_Id", "Kernel_Name", "Start_Timestamp", "End_Timestamp"])
    calls, totals = Counter(), Counter()
    for name, start, duration in launches:
        writer.writerow(["KERNEL_DISPATCH", 1, name, start, start + duration])
        calls[name] += 1
        totals[name] += duration
    found = {kernel.name: (kernel.calls, kernel.total_ns) for kernel in read(text.getvalue()).kernels}
    assert found == {name: (calls[name], totals[name]) for name in calls}


@settings(seeded, max_examples=300)
@given(st.sampled_from(FILES), st.integers(0, 999), st.integers(0, 20), st.text('",;\n -.0e%\0x', max_size=3))
def test_a_damaged_file_gives_a_profile_or_a_message(read, file, place, lost, added):
    place %= len(text := file[1])
    try:
        profile = read(text[:place] + added + text[place + lost :])
    except InputError as error:
        assert str(error).startswith("file ")
    else:
        assert profile.kernels or profile.notes
