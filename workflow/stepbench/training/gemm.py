"""Which library multiplies matrices, and TunableOp's choice of a solution for each shape."""

import csv
import io
import os
import tempfile
from pathlib import Path

import torch

from stepbench.context import SCRATCH
from stepbench.errors import Unsupported
from stepbench.records import Evidence, TunedGemm, write_whole
from stepbench.training.settings import DeviceSettings

_TORCH_NAMES = {"cublas": "cublas", "cublaslt": "cublaslt", "rocblas": "cublas", "hipblaslt": "cublaslt"}


def set_blas(library: str, device: torch.device) -> None:
    """The environment variables that go with the choice were set before this process started."""
    if library == "default":
        return
    available = (
        ()
        if device.type == "cpu"
        else ("rocblas", "hipblaslt")
        if torch.version.hip
        else ("cublas", "cublaslt")
    )
    if library not in available:
        raise Unsupported(f"blas: {library} is not a library of this device")
    torch.backends.cuda.preferred_blas_library(_TORCH_NAMES[library])
    if blas_in_effect() != library:
        raise Unsupported(f"blas: torch does not use {library} on this GPU, and keeps {blas_in_effect()}")


def blas_in_effect() -> str:
    name = str(torch.backends.cuda.preferred_blas_library()).rpartition(".")[2].lower()
    return {"cublas": "rocblas", "cublaslt": "hipblaslt"}.get(name, name) if torch.version.hip else name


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


def evidence(settings: DeviceSettings) -> dict[str, Evidence]:
    found = {}
    if settings.device != "cpu":
        acted = settings.blas in ("default", library := blas_in_effect())
        found["blas"] = Evidence("acted" if acted else "no_effect", f"torch prefers {library}")
    if settings.gemm_tuning:
        found["gemm_tuning"] = _replayed()
    elif (
        settings.device != "cpu"
        and torch.cuda.tunable.is_enabled()
        and "PYTORCH_TUNABLEOP_ENABLED" not in settings.env
    ):
        found["gemm_tuning"] = Evidence(
            "no_effect", "false, but the shell's PYTORCH_TUNABLEOP_ENABLED turns it on"
        )
    return found


def _replayed() -> Evidence:
    solutions = [result[2] for result in torch.cuda.tunable.get_results()]  # type: ignore[index]
    if not solutions or not torch.cuda.tunable.is_enabled():
        return Evidence("no_effect", "no GEMM went through TunableOp")
    if changed := sum(solution != "Default" for solution in solutions):
        return Evidence("acted", f"{changed} of {len(solutions)} shapes have a tuned solution")
    return Evidence("nothing_to_act_on", f"the default solution won for all {len(solutions)} shapes")


def _enable(device: torch.device, tuning: bool) -> None:
    if device.type == "cpu":
        raise Unsupported("gemm_tuning: TunableOp exists only for CUDA and ROCm devices")
    # These variables override the functions below.
    for name in ("ENABLED", "TUNING", "FILENAME"):
        os.environ.pop(f"PYTORCH_TUNABLEOP_{name}", None)
    # Otherwise torch reads, and later rewrites, whatever an earlier program left in the working directory.
    torch.cuda.tunable.set_filename(str(Path(tempfile.mkdtemp(dir=os.environ.get(SCRATCH)), "tunableop.csv")))
    torch.cuda.tunable.enable(True)
    torch.cuda.tunable.tuning_enable(tuning)
