"""The SQLite files of Nsight Systems, rocprofv3 and rocmProfileData, which hold the whole timeline."""

import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from stepbench.errors import InputError
from stepbench.readers.files import Truncated, UnknownFormat, is_gzip, open_unpacked
from stepbench.readers.profiles import rpd
from stepbench.readers.profiles.builder import ProfileBuilder
from stepbench.readers.profiles.gaps import hidden_graphs, is_launch
from stepbench.readers.profiles.rocprof import BARRIER

_COPY_KINDS = {
    **{1: "Host-to-Device", 2: "Device-to-Host", 3: "Host-to-Array", 4: "Array-to-Host", 5: "Array-to-Array"},
    **{
        6: "Array-to-Device",
        7: "Device-to-Array",
        8: "Device-to-Device",
        9: "Host-to-Host",
        10: "Peer-to-Peer",
    },
    **{11: "Unified Host-to-Device", 12: "Unified Device-to-Host", 13: "Unified Device-to-Device"},
}


def read(path: Path, builder: ProfileBuilder) -> str:
    if is_gzip(path):
        with tempfile.NamedTemporaryFile(prefix="stepbench-") as unpacked, open_unpacked(path) as packed:
            shutil.copyfileobj(packed, unpacked)
            unpacked.flush()
            return _read_plain(Path(unpacked.name), builder)
    return _read_plain(path, builder)


def _read_plain(path: Path, builder: ProfileBuilder) -> str:
    _check_finished(path)
    _check_length(path)
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro&immutable=1", uri=True)) as database:
            database.text_factory = lambda raw: raw.decode(errors="replace")
            tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
            if "StringIds" in tables:
                _read_nsys(database, tables, builder)
                return "nsys sqlite"
            if "kernels" in tables:
                _read_rocpd(database, tables, builder)
                return "rocprofv3 sqlite"
            if rpd.SIGNATURE_TABLE in tables:
                rpd.read(database, builder)
                return "rpd"
    except (sqlite3.Error, TypeError, UnicodeDecodeError) as error:
        raise InputError(f"is a damaged database: {error}") from None
    cure = "; export it with `nvprof -i FILE --csv --print-gpu-trace`" if "StringTable" in tables else ""
    raise UnknownFormat(f"is in no known format: a database that is not from nsys, rocprofv3 or rpd{cure}")


def _check_finished(path: Path) -> None:
    """Refuses a database with a transaction pending beside it, which a read-only reader would not see."""
    for ending in ("-wal", "-journal"):
        if (beside := Path(f"{path.resolve()}{ending}")).is_file():
            with beside.open("rb") as file:
                if any(file.read(8)):  # a journal that is done with is empty, or starts with zeros
                    raise InputError(
                        f"is still being written, or its writer was killed: {beside.name} lies beside it; "
                        "once the writer has ended, `sqlite3 FILE 'PRAGMA quick_check'` settles the two"
                    )


def _check_length(path: Path) -> None:
    with path.open("rb") as file:
        header = file.read(100)
    page_bytes, pages = int.from_bytes(header[16:18]), int.from_bytes(header[28:32])
    if (size := path.stat().st_size) < (
        expected := max(100, pages * (65536 if page_bytes == 1 else page_bytes))
    ):
        raise Truncated(f"it has {size:,} of {expected:,} bytes")


def _read_nsys(database: sqlite3.Connection, tables: set[str], builder: ProfileBuilder) -> None:
    """Reads the kernels and copies of an nsys database. A table is absent when it would have no row."""
    if "CUPTI_ACTIVITY_KIND_KERNEL" in tables:
        for name, start, end, device in database.execute(
            "SELECT coalesce(value, 'unnamed'), start, end, deviceId FROM CUPTI_ACTIVITY_KIND_KERNEL "
            "LEFT JOIN StringIds ON StringIds.id = demangledName"
        ):
            builder.launch(name, start, end, device)
    if "CUPTI_ACTIVITY_KIND_MEMCPY" in tables:
        for kind, start, end, device in database.execute(
            "SELECT copyKind, start, end, deviceId FROM CUPTI_ACTIVITY_KIND_MEMCPY"
        ):
            builder.launch(
                f"[CUDA memcpy {_COPY_KINDS.get(kind, 'Unknown')}]", start, end, device, is_copy=True
            )
    if "CUPTI_ACTIVITY_KIND_MEMSET" in tables:
        for start, end, device in database.execute(
            "SELECT start, end, deviceId FROM CUPTI_ACTIVITY_KIND_MEMSET"
        ):
            builder.launch("[CUDA memset]", start, end, device, is_copy=True)
    if "CUPTI_ACTIVITY_KIND_GRAPH_TRACE" in tables and (
        graphs := database.execute("SELECT count(*) FROM CUPTI_ACTIVITY_KIND_GRAPH_TRACE").fetchone()[0]
    ):
        builder.notes.append(hidden_graphs(graphs, "nsys"))
    elif "CUPTI_ACTIVITY_KIND_RUNTIME" in tables:
        calls = database.execute(
            "SELECT value, count(*) FROM CUPTI_ACTIVITY_KIND_RUNTIME JOIN StringIds ON StringIds.id = nameId "
            "GROUP BY value"
        )
        builder.launch_calls.update({name: count for name, count in calls if is_launch(name)})


def _read_rocpd(database: sqlite3.Connection, tables: set[str], builder: ProfileBuilder) -> None:
    """Reads rocprofv3's views, as its tables' names end in a UUID. Schemas name a device differently."""
    columns = {column[0] for column in database.execute("SELECT * FROM kernels LIMIT 0").description}
    agent = "agent_abs_index" if "agent_abs_index" in columns else "agent_absolute_index"
    gpus = set()
    for name, start, end, device in database.execute(f"SELECT name, start, end, {agent} FROM kernels"):
        gpus.add(device)
        if name != BARRIER:
            builder.launch(name or "unnamed", start, end, device)
    if "memory_copies" in tables:
        for name, start, end, target, source in database.execute(
            f"SELECT name, start, end, dst_{agent}, src_{agent} FROM memory_copies"
        ):
            device = source if source in gpus and target not in gpus else target
            builder.launch(name or "MEMORY_COPY", start, end, device, is_copy=True)
