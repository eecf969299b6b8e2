"""Where the workflow's files are: inside the package in a wheel, beside it in a checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
ROOT = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parents[1]
SNAKEFILE = ROOT / "workflow" / "Snakefile"
DEFAULT_PROFILE = ROOT / "workflow" / "profiles" / "default"
SLURM_PROFILE = ROOT / "workflow" / "profiles" / "slurm"
DEFAULT_CONFIG = ROOT / "config" / "config.yaml"


def presets() -> dict[str, Path]:
    return {"default": DEFAULT_CONFIG} | {
        path.stem: path for path in sorted(ROOT.glob("config/presets/*.yaml"))
    }
