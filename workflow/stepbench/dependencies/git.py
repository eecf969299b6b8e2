"""Asks a user's repository, and never changes it."""

import functools
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

from stepbench.errors import InputError
from stepbench.records import Checkout

_SUBMODULE = "160000"
_OF_ANOTHER_REPOSITORY = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_COMMON_DIR",
)
"""These are unset for our calls, since a git hook has them set for its own repository."""


def ask(folder: Path | str, *arguments: str) -> str:
    env = {name: value for name, value in os.environ.items() if name not in _OF_ANOTHER_REPOSITORY}
    try:
        done = subprocess.run(
            ["git", "-C", folder, *arguments], env=env, stdin=subprocess.DEVNULL, capture_output=True
        )
    except FileNotFoundError:
        raise InputError("commit: git is not on PATH") from None
    if done.returncode:
        raise InputError(f"git, in {folder}: {os.fsdecode(done.stderr).strip()}")
    return os.fsdecode(done.stdout).removesuffix("\n")


def listed(folder: Path | str, *arguments: str) -> list[str]:
    return ask(folder, *arguments, "-z").split("\0")[:-1]


def find(folder: Path, revision: str) -> Checkout:
    root = ask(folder, "rev-parse", "--show-toplevel")
    try:
        return Checkout(
            root, ask(root, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
        )
    except InputError:
        shallow = (
            "; the clone is shallow, so fetch it"
            if ask(root, "rev-parse", "--is-shallow-repository") == "true"
            else ""
        )
        raise InputError(f"commit: {root} has no revision '{revision}'{shallow}") from None


def edited(checkout: Checkout) -> tuple[str, ...]:
    """Names the files with uncommitted edits, if that commit is the one that is checked out."""
    root = checkout.working_tree
    if ask(root, "rev-parse", "--revs-only", "HEAD") != checkout.commit:
        return ()
    entries = listed(root, "--no-optional-locks", "status", "--untracked-files=no", "--no-renames")
    return tuple(entry[3:] for entry in entries)  # Each has two letters for its state, and a blank.


@functools.cache
def tracked(checkout: Checkout) -> frozenset[Path]:
    """Gives the files for which a commit stands: those that git tracked then, and those it tracks now."""
    root = checkout.working_tree
    then = listed(root, "ls-tree", "-r", "--name-only", checkout.commit)
    own = frozenset(Path(root, name) for name in (*then, *listed(root, "ls-files")))
    return own.union(*map(tracked, submodules(checkout)))


def submodules(checkout: Checkout) -> Iterator[Checkout]:
    """Yields the submodules that the working tree has, each at the commit that was pinned."""
    for entry in listed(checkout.working_tree, "ls-tree", "-r", checkout.commit):
        (mode, _, pinned), name = entry.partition("\t")[0].split(), entry.partition("\t")[2]
        if mode == _SUBMODULE and (folder := Path(checkout.working_tree, name)).joinpath(".git").exists():
            yield find(folder, pinned)
