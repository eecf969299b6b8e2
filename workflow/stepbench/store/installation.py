"""Finds the workflow's files: inside the package in a wheel, beside it in a checkout."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
ROOT = PACKAGE / "bundled" if (PACKAGE / "bundled").is_dir() else PACKAGE.parents[1]
SNAKEFILE = ROOT / "workflow" / "Snakefile"
DEFAULT_PROFILE = ROOT / "workflow" / "profiles" / "default"
SLURM_PROFILE = ROOT / "workflow" / "profiles" / "slurm"
DEFAULT_CONFIG = ROOT / "config" / "config.yaml"


def presets() -> dict[str, Path]:
    return {"default": DEFAULT_CONFIG} | {
        path.stem: path for path in sorted(ROOT.glob("config/presets/*.yaml"))
    }
