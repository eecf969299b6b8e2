"""Latents that fast-DiT has already extracted, one `.npy` file per image.

Its own layout pairs `<name>_features/<i>.npy` with `<name>_labels/<i>.npy`. The AMD fork puts the label
in the file's name, as `<i>_rank<r>_label<y>.npy`.
"""

import re
from pathlib import Path

import numpy as np

from stepbench.data.shards import Columns
from stepbench.errors import InputError

_LABEL_IN_NAME = re.compile(r"_label\[?(\d+)\]?\.npy$")


def has_label(name: str) -> bool:
    return bool(_LABEL_IN_NAME.search(name))


def features_folder(root: Path) -> Path | None:
    """Gives `root` or the one `*_features` folder in it, if that holds numbered `.npy` files."""
    found = [folder for folder in [root, *sorted(root.glob("*_features"))] if any(folder.glob("[0-9]*.npy"))]
    if len(found) > 1:
        raise InputError(f"{root} holds several sets of features; set `path` to one, such as {found[-1]}")
    return found[0] if found else None


def labels_folder(features: Path) -> Path:
    name = features.resolve().name if features.name in ("", "..") else features.name
    return features / ".." / f"{name.removesuffix('_features')}_labels"


def read(path: Path, image_size: int) -> Columns:
    """Reads latents and labels. Raises InputError on a wrong size, else OSError, EOFError or ValueError."""
    latents = np.load(path, allow_pickle=False).astype(np.float32)
    if latents.shape[-3:] != (wanted := (4, image_size // 8, image_size // 8)):
        raise InputError(f"{path} has the shape {latents.shape}, and image_size {image_size} needs {wanted}")
    latents = latents.reshape(-1, *wanted)
    if named := _LABEL_IN_NAME.search(path.name):
        labels = np.full(len(latents), int(named[1]))
    else:
        labels = np.load(labels_folder(path.parent) / path.name, allow_pickle=False).reshape(len(latents))
    if not np.isfinite(latents).all() or labels.min() < 0:
        raise ValueError("it holds a negative label, or a value that is not finite")
    return {"latents": latents, "labels": labels.astype(np.int32)}
