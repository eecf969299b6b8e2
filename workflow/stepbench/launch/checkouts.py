"""A folder that holds a commit, with the user's untracked files where they would be. Each run has one."""

import itertools
import os
import shutil
from contextlib import suppress
from pathlib import Path

from stepbench.launch import git
from stepbench.records import Checkout

LARGEST_COPY_BYTES = 2**20
"""A shell's `>` would write through a link, so small files are copied."""
MOST_FILES = 200
"""A folder with more is linked whole."""
_LEFT_OUT = ("__pycache__", ".snakemake")


def make(checkout: Checkout, into: Path, results: Path) -> Path:
    """Gives the folder that stands for the working tree. Its neighbours are linked too, for `../data`."""
    tree, into = Path(checkout.working_tree), into.resolve()
    _check_out(checkout, root := into / tree.name, results.resolve())
    with suppress(PermissionError):
        for neighbour in itertools.islice(tree.parent.iterdir(), 10 * MOST_FILES):
            if neighbour != tree and not into.is_relative_to(neighbour):
                (into / neighbour.name).symlink_to(neighbour)
    return root


def inside(path: Path, checkout: Checkout, root: Path) -> Path:
    return root / path.resolve().relative_to(checkout.working_tree)


def _check_out(checkout: Checkout, root: Path, results: Path) -> None:
    """It borrows the repository's objects. `git worktree` would leave its entries there."""
    tree, commit = Path(checkout.working_tree), checkout.commit
    root.mkdir(parents=True, exist_ok=True)
    git.ask(root, "init", "--quiet", "--template=", *["--object-format=sha256"] * (len(commit) > 40))
    common = tree / git.ask(tree, "rev-parse", "--git-common-dir")
    (root / ".git/objects/info/alternates").write_bytes(os.fsencode(common / "objects"))
    if (common / "shallow").exists():
        shutil.copy(common / "shallow", root / ".git")
    options = ("-c", "core.hooksPath=/dev/null", "-c", f"lfs.storage={common / 'lfs'}")
    git.ask(root, *options, "checkout", "--quiet", "--detach", commit)
    for each in git.submodules(checkout):
        _check_out(each, root / Path(each.working_tree).relative_to(tree), results)
    for name in git.listed(tree, "ls-files", "--others", "--directory"):
        _mirror(tree / name, root / name, results)


def _mirror(source: Path, target: Path, results: Path) -> None:
    if source.name in _LEFT_OUT or source == results or (os.path.lexists(target) and not target.is_dir()):
        return
    with suppress(
        FileNotFoundError, FileExistsError, NotADirectoryError
    ):  # it has gone, or the commit has a file there
        target.parent.mkdir(parents=True, exist_ok=True)
        is_folder = source.is_dir() and not source.is_symlink()
        if is_folder and (target.is_dir() or results.is_relative_to(source) or _is_small(source)):
            target.mkdir(exist_ok=True)
            for each in source.iterdir():
                _mirror(each, target / each.name, results)
        elif source.is_file() and source.stat().st_size <= LARGEST_COPY_BYTES and os.access(source, os.R_OK):
            shutil.copy2(source, target)
        else:
            target.symlink_to(source)


def _is_small(folder: Path) -> bool:
    return not list(itertools.islice(folder.rglob("*"), MOST_FILES, MOST_FILES + 1))
