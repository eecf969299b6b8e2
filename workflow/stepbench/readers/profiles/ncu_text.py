"""What Nsight Compute prints by default: a line for each launch or kernel, and then its metrics."""

import re
from collections.abc import Iterator
from pathlib import Path

from stepbench.readers.log_lines import ended_lines
from stepbench.readers.profiles import ncu, numbers
from stepbench.readers.profiles.builder import ProfileBuilder
from stepbench.readers.profiles.tables import reading

_SIZES = r" \(\d+, ?\d+, ?\d+\)x\(\d+, ?\d+, ?\d+\)"
# Until 2022 a date stood in place of the sizes. A summary by kernel counts the launches.
SIGNATURE = re.compile(
    rf"(?:{_SIZES}|, \d{{4}}-\w{{3}}-\d\d [\d:]{{8}}|, Block Size \d+, Grid Size \d+)"
    r"(?:, Context \d+, Stream \d+(?:, Device (?P<device>\d+))?"
    r"|, Device (?P<summed>\d+),(?: CC [\d.]+,)? "
    r"(?:Invocations (?P<calls>\d+)|(?P<early_calls>\d+) invocations))",
    re.IGNORECASE,
)
_TIME = re.compile(rf"\s*({'|'.join(map(re.escape, ncu.TIMES))})\s+(\w+)\s+(\S.*)", re.IGNORECASE)


def read(path: Path, builder: ProfileBuilder) -> str:
    ncu.add_launches(list(_launches(path, builder)), builder)
    return "ncu text"


def _launches(path: Path, builder: ProfileBuilder) -> Iterator[ncu.Launch]:
    times: list[tuple[int, int, int]] | None = None
    calls = 1
    for line, text in enumerate(ended_lines(path), 1):
        if head := SIGNATURE.search(text):
            times, calls = [], int(head["calls"] or head["early_calls"] or 1)
            builder.devices.add(head["device"] or head["summed"])
            yield text[: head.start()].strip(), times
        elif times is not None and (row := _TIME.match(text)) and "nan" not in row[3] and "n/a" not in row[3]:
            with reading(line, is_ended := text.endswith("\n")):
                if not is_ended:
                    raise ValueError("it may be cut short")
                # A summary's last column is the mean.
                each_ns = numbers.time_ns(row[3].split()[-1], row[2], decimal_comma=True)
                times.append((ncu.TIMES.index(row[1].lower()), each_ns * calls, calls))
