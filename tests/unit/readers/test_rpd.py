"""ROCm's `.rpd` databases."""

import gzip
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from stepbench.cli import app
from stepbench.errors import InputError
from stepbench.readers.files import NoTimes, Truncated
from stepbench.readers.profiles import EMPTY, read_profile
from stepbench.records import Kernel, Timeline
from sweeps import plan_config, supervise

seeded = settings(
    derandomize=True,
    deadline=None,
    max_examples=100,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
SCHEMA = """
PRAGMA page_size = 512;
CREATE TABLE rocpd_string (id integer PRIMARY KEY, string varchar(4096));
CREATE TABLE rocpd_op (gpuId integer, start integer, end integer, description_id integer, opType_id integer);
CREATE TABLE rocpd_api (apiName_id integer);
"""
BOOT = 8_306_017_670_485_923
STEP = [
    ("CopyHostToDevice", "", 2, 10, 20),
    ("KernelExecution", "Cijk_Ailk", 2, 20, 60),
    ("Task", "Cijk_Ailk", 2, 60, 65),
    ("KernelExecution", "ncclDevKernel_Generic", 2, 50, 90),
    ("Barrier", "", 2, 90, 500),
    ("FillBuffer", "", 2, 100, 110),
    ("KernelExecution", "Cijk_Ailk", 3, 10, 15),
]


def rpd(operations, calls=(), then="", clock=BOOT):
    """`operations` are (kind, description, GPU, start, end). As between processes, no string is shared."""
    with closing(sqlite3.connect(":memory:")) as made:
        made.executescript(SCHEMA)

        def string(text):
            return made.execute("INSERT INTO rocpd_string (string) VALUES (?)", [text]).lastrowid

        for kind, description, gpu, start, end in operations:
            row = gpu, clock + start, clock + end, string(description), string(kind)
            made.execute("INSERT INTO rocpd_op VALUES (?, ?, ?, ?, ?)", row)
        for name in calls:
            made.execute("INSERT INTO rocpd_api VALUES (?)", [string(name)])
        made.executescript(then)
        return made.serialize()


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_it_gives_all_totals_and_the_busiest_timeline(read, pack):
    profile = read(pack(rpd(STEP)))
    assert profile.kernels == [Kernel("Cijk_Ailk", 3, 50), Kernel("ncclDevKernel_Generic", 1, 40)]
    assert profile.copies == [Kernel("CopyHostToDevice", 1, 10), Kernel("FillBuffer", 1, 10)]
    assert (profile.format, profile.devices, profile.timeline) == (
        "rpd",
        2,
        Timeline(100, 10, 45, 40, 25, 20),
    )
    assert profile.notes == ["its totals add up 2 devices"]


@pytest.mark.parametrize("copy", [("MEMORY_COPY_HOST_TO_DEVICE", ""), ("Memcpy", "hipMemcpyHostToDevice")])
def test_a_copy_that_names_no_gpu_is_placed_only_where_there_is_one(read, copy):
    operations = [(*copy, 0, 0, 30), ("KernelExecution", "gemm", 5, 30, 40)]
    assert read(rpd(operations)).timeline.exposed_copy_ns == 30
    profile = read(rpd([*operations, ("KernelExecution", "gemm", 0, 30, 50)]))
    assert (profile.timeline, profile.copies[0].total_ns) == (Timeline(20, 0, 20, 0, 0, 0), 30)
    assert "1 copies name no GPU" in profile.notes[0]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"calls": ["hipLaunchKernel"] * 30}, "it has 4 kernels of 30 that were launched"),
        ({"calls": ["hipGraphLaunch"] * 9}, "9 CUDA graph launches hide their kernels"),
        ({"then": "DELETE FROM rocpd_string WHERE string LIKE 'nccl%'"}, "1 kernel calls have no name"),
        ({"then": "UPDATE rocpd_op SET start = 0 WHERE gpuId = 3"}, "1 calls have lost their times"),
        (
            {"then": "UPDATE rocpd_string SET string = 'New' WHERE string = 'Barrier'"},
            "unknown kind are left out: New",
        ),
    ],
)
def test_what_is_missing_is_said(read, options, words):
    assert any(words in note for note in read(rpd(STEP, **options)).notes)


def test_each_fault_has_its_message(read):
    assert read(rpd([])).notes == [EMPTY]
    with pytest.raises(NoTimes):
        read(rpd([("KernelExecution", "gemm", 0, 0, 0)], clock=0))
    with pytest.raises(InputError, match="ends before it starts"):
        read(rpd([("KernelExecution", "gemm", 0, 9, 5)]))
    for change in (
        "DROP TABLE rocpd_string",
        *(f"UPDATE rocpd_op SET end = {bad}" for bad in ("NULL", "'x'")),
    ):
        with pytest.raises(InputError, match="damaged database"):
            read(rpd(STEP, then=change))
    whole = rpd(STEP)
    for end in range(16, len(whole), 101):
        with pytest.raises(Truncated):
            read(whole[:end])


def test_rows_that_are_still_in_the_writers_log_are_not_overlooked():
    Path("trace.rpd").write_bytes(rpd(STEP))
    with closing(sqlite3.connect("trace.rpd")) as writer:
        writer.executescript("PRAGMA journal_mode = WAL; INSERT INTO rocpd_op SELECT * FROM rocpd_op")
        with pytest.raises(InputError, match=r"still being written.*trace\.rpd-wal"):
            read_profile(Path("trace.rpd"))
    assert read_profile(Path("trace.rpd")).kernels[0] == Kernel("Cijk_Ailk", 6, 100)


@seeded
@given(
    st.lists(st.tuples(st.sampled_from([each[:2] for each in STEP]), st.integers(0, 50), st.integers(0, 20)))
)
def test_totals_and_busy_time_equal_a_count_of_nanoseconds(read, drawn):
    profile = read(rpd([(*what, 2, start, start + length) for what, start, length in drawn]))
    work = [
        (name or kind, range(start, start + length))
        for (kind, name), start, length in drawn
        if kind != "Barrier"
    ]
    totals = {name: sum(len(ticks) for each, ticks in work if each == name) for name, _ in work}
    assert {each.name: each.total_ns for each in profile.kernels + profile.copies} == totals
    busy_ns = profile.timeline.span_ns - profile.timeline.idle_ns if work else 0
    assert busy_ns == len({tick for _, ticks in work for tick in ticks})


@settings(seeded, max_examples=300)
@given(st.integers(0, 2047), st.binary(min_size=1, max_size=8))
def test_a_damaged_file_gives_a_profile_or_a_message(read, place, noise):
    content = bytearray(rpd(STEP, calls=["hipLaunchKernel"]))
    content[place : place + len(noise)] = noise
    try:
        profile = read(bytes(content))
    except InputError as error:
        assert str(error).startswith("file ")
    else:
        assert all(isinstance(each.name, str) and each.total_ns >= 0 for each in profile.kernels)


def test_two_of_them_can_be_compared():
    Path("old.rpd").write_bytes(rpd([("KernelExecution", "Cijk_Ailk", 2, 0, 3_000_000)]))
    Path("new").mkdir()
    Path("new/trace.rpd").write_bytes(rpd([("KernelExecution", "Cijk_Ailk", 2, 0, 1_000_000)]))
    found = json.loads(CliRunner().invoke(app, ["diff", "--json", "old.rpd", "new"]).stdout)
    assert found["categories"] == [{"name": "gemm", "old_ns": 3_000_000, "new_ns": 1_000_000}]


def test_one_can_be_imported():
    Path("trace.rpd").write_bytes(rpd(STEP))
    plan = plan_config({"imports": {"theirs": {"profile": "trace.rpd", "steps": 2}}})
    (profile,) = supervise(plan, *plan.jobs.values()).result.profiles
    assert (profile.steps, profile.devices, profile.timeline.exposed_comm_ns) == (2, 2, 25)
