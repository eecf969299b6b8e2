"""Has TunableOp choose a solution for each shape, stores its choices, and replays them."""

import csv
import io
import os
import tempfile
from pathlib import Path

import torch

from stepbench.errors import Unsupported
from stepbench.records import TunedGemm, write_whole
from stepbench.switches.gemm_tuning import GemmTuning
from stepbench.worker.context import SCRATCH


def start_tuning(device: torch.device) -> None:
    _enable(device, tuning=True)


def freeze(file: Path) -> list[TunedGemm]:
    """Writes what was tuned, in TunableOp's own format. Torch's versions differ on when they would."""
    results: list[tuple[str, str, str, float]] = list(torch.cuda.tunable.get_results())  # type: ignore[arg-type]
    text = io.StringIO()
    rows = [*(("Validator", *pair) for pair in torch.cuda.tunable.get_validators()), *results]
    csv.writer(text, lineterminator="\n").writerows(rows)
    write_whole(file, text.getvalue().encode())
    return [TunedGemm(*result) for result in results]


def replay(file: Path, device: torch.device) -> None:
    """Uses the file's solutions, and tunes nothing."""
    _enable(device, tuning=False)
    if not torch.cuda.tunable.read_file(str(file)):
        raise Unsupported(
            f"gemm_tuning: torch rejects {file}, as it does after a library or the GPU has changed; "
            "`--config tag=NAME` tunes and measures afresh"
        )


def _enable(device: torch.device, tuning: bool) -> None:
    GemmTuning().require(True, device)
    # These variables override the functions below.
    for name in ("ENABLED", "TUNING", "FILENAME"):
        os.environ.pop(f"PYTORCH_TUNABLEOP_{name}", None)
    # Otherwise torch reads, and later rewrites, whatever an earlier program left in the working directory.
    torch.cuda.tunable.set_filename(str(Path(tempfile.mkdtemp(dir=os.environ.get(SCRATCH)), "tunableop.csv")))
    torch.cuda.tunable.enable(True)
    torch.cuda.tunable.tuning_enable(tuning)
