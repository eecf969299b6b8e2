"""Data frames -> CSV files that a spreadsheet can open safely."""

from pathlib import Path

import pandas as pd

from stepbench.analysis import frames
from stepbench.analysis.summary import Findings
from stepbench.records import write_whole

_FORMULA = r"(?![+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?$)(?:\s*[=+\-@]|[\t\r])"
"""How text starts that a spreadsheet would run. A signed number is none."""


def write_tables(findings: list[Findings], folder: Path) -> None:
    for name, frame in frames.tables(findings).items():
        write_whole(folder / f"{name}.csv", as_csv(frame))


def as_csv(frame: pd.DataFrame) -> bytes:
    text = frame.select_dtypes(["string", "object"]).astype(object)
    safe = frame.assign(**text.replace(f"^(?={_FORMULA})", "'", regex=True).to_dict("series"))  # type: ignore[arg-type]
    return safe.to_csv(index=False, lineterminator="\r\n").encode(errors="replace")
