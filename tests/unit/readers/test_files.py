"""Databases, NVIDIA's reports, and files of the wrong kind or size."""

import gzip
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from stepbench.errors import InputError
from stepbench.readers.files import Truncated, UnknownFormat
from stepbench.readers.logs import read_log
from stepbench.readers.profiles import EMPTY, read_profile
from stepbench.records import Kernel, Timeline

NSYS = """
CREATE TABLE StringIds (id, value);
INSERT INTO StringIds VALUES (1, 'gemm'), (2, 'ncclDevKernel_AllReduce');
CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (start, end, deviceId, demangledName);
INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (0, 5, 0, 1), (10, 50, 1, 1), (40, 70, 1, 2);
CREATE TABLE CUPTI_ACTIVITY_KIND_MEMCPY (start, end, deviceId, copyKind);
INSERT INTO CUPTI_ACTIVITY_KIND_MEMCPY VALUES (80, 90, 1, 2);
"""
ROCPD = """
CREATE TABLE d_uuid (name, start, end, AGENT);
INSERT INTO d_uuid VALUES ('gemm', 0, 5, 2), ('gemm', 10, 50, 3), ('ncclDevKernel_AllReduce', 40, 70, 3);
CREATE VIEW kernels AS SELECT * FROM d_uuid;
CREATE VIEW memory_copies (name, start, end, dst_AGENT, src_AGENT) AS VALUES ('DEVICE_TO_HOST', 80, 90, 0, 3);
"""
KERNELS = [Kernel("gemm", 2, 45), Kernel("ncclDevKernel_AllReduce", 1, 30)]
NSYS_REPORT, NCU_REPORT = b"NVIDIA Tegra Profiler Report 1.\n", b"NVR\0\1"


def database(script):
    with closing(sqlite3.connect(":memory:")) as made:
        made.executescript(script)
        return made.serialize()


@pytest.mark.parametrize(
    "script",
    [NSYS, ROCPD.replace("AGENT", "agent_abs_index"), ROCPD.replace("AGENT", "agent_absolute_index")],
    ids=["nsys", "rocpd", "rocpd with long names"],
)
def test_a_database_gives_all_totals_and_the_busiest_timeline(read, script):
    profile = read(database(script))
    assert (profile.kernels, [copy.total_ns for copy in profile.copies]) == (KERNELS, [10])
    assert (profile.devices, profile.timeline) == (2, Timeline(80, 10, 40, 30, 20, 10))


def test_a_database_may_be_empty_truncated_or_unknown(read):
    assert read(database("CREATE TABLE StringIds (id, value)")).notes == [EMPTY]
    with pytest.raises(Truncated):
        read(database(NSYS)[:5000])
    with pytest.raises(UnknownFormat):
        read(database("CREATE TABLE people (name)"))


@pytest.fixture
def install(monkeypatch):
    """Puts a shell script on an otherwise empty PATH."""
    Path("bin").mkdir()
    path = os.environ["PATH"]
    monkeypatch.setenv("PATH", str(Path("bin").resolve()))

    def install(tool, script):
        Path("bin", tool).write_text(f"#!/bin/sh\nPATH='{path}'\n{script}\n")
        Path("bin", tool).chmod(0o755)

    return install


def test_an_nsys_report_is_exported_away_from_the_users_folder(read, install, tmp_path):
    Path("bin/made").write_bytes(database(NSYS))
    is_asked_rightly = '[ "$1 $2 $3 $4" = "export --type sqlite --output" -a -s "$6" ]'
    install("nsys", f"{is_asked_rightly} && cp '{tmp_path}/bin/made' $5")
    assert read(NSYS_REPORT).kernels == KERNELS
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bin", "file"]


def test_an_ncu_report_is_exported_in_base_units(read, install):
    rows = "ID,Process ID,Process Name,Kernel Name,gpu__time_duration.sum\n,,,,ns\n0,7,app,gemm,45"
    install("ncu", f'[ -s "$2" -a "$6 $7 $8" = "--print-units base --log-file" ] && echo "{rows}" > $9')
    assert read(NCU_REPORT).kernels == [Kernel("gemm", 1, 45)]


@pytest.mark.parametrize(("tool", "report"), [("nsys", NSYS_REPORT), ("ncu", NCU_REPORT)])
def test_a_missing_or_failing_exporter_is_named(read, install, tool, report):
    with pytest.raises(InputError, match=f"needs {tool}, which is not on PATH; where it is, run `{tool} "):
        read(report)
    install(tool, "echo bad magic >&2; exit 1")
    with pytest.raises(InputError, match=f"newer than this {tool}, which says: bad magic"):
        read(report)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_limit_is_on_the_unpacked_size(read, pack):
    trace = b'{"traceEvents": []}'.ljust(2**20)
    assert read(pack(trace), limit_mb=1).notes == [EMPTY]
    with pytest.raises(InputError, match=r"unpacks to over 1 MiB.*--max-unpacked-mb"):
        read(pack(trace + b" "), limit_mb=1)


def test_a_cut_gzip_is_truncated_whatever_its_last_bytes_say(read):
    packed = gzip.compress(b'{"traceEvents": [' + b"{}," * 9000 + b"{}]}", 0)
    with pytest.raises(Truncated, match="gzip stream ends early"):
        read(packed[:9000] + b"\xff" * 4, limit_mb=1)


@pytest.mark.parametrize("reader", [read_profile, read_log])
def test_what_is_no_file_is_refused(reader):
    os.mkfifo("pipe")
    for name, message in ((".", "is a folder"), ("pipe", "is a pipe"), ("absent", "cannot be read")):
        with pytest.raises(InputError, match=message):
            reader(Path(name))
