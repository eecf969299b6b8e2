"""Shows a run the working tree as it was at a commit. Untracked files stay where they are."""

import os
import shutil
import tempfile
from pathlib import Path

from stepbench.dependencies import git
from stepbench.guard.layers import Layers
from stepbench.records import Checkout


def lay_over(checkout: Checkout, layers: Layers) -> None:
    """Moves a commit's files into the view's top layer. Git works in our folder, so only the view changes."""
    tree = checkout.working_tree
    for name in git.listed(tree, "ls-files"):
        if not Path(tree, name, ".git").exists():  # A submodule's files are replaced in their turn.
            _hide_with_emptied_folders(Path(tree, name), Path(tree), layers)
    with tempfile.TemporaryDirectory(dir=Path(layers.top).parent) as folder:
        _check_out(checkout, Path(folder))
        # To git, too, the commit is checked out, while the repository keeps its objects and branches.
        repository = os.path.realpath(git.ask(tree, "rev-parse", "--absolute-git-dir"))
        for name in ("HEAD", "index"):
            Path(folder, ".git", name).rename(layers.slot(f"{repository}/{name}"))
        shutil.rmtree(Path(folder, ".git"))
        _move_into_view(Path(folder), tree, layers)
    for each in git.submodules(checkout):
        lay_over(each, layers)


def _hide_with_emptied_folders(path: Path, tree: Path, layers: Layers) -> None:
    layers.hide(str(path))
    for folder in path.parents:
        if folder == tree or not layers.is_visible(str(folder)):
            return
        if any(Path(layers.folder(str(folder))).iterdir()):
            return
        layers.hide(str(folder))


def _check_out(checkout: Checkout, root: Path) -> None:
    """Checks a commit out with the repository's objects. `git worktree` would leave its entries there."""
    tree, commit = Path(checkout.working_tree), checkout.commit
    git.ask(root, "init", "--quiet", "--template=", *(["--object-format=sha256"] if len(commit) > 40 else []))
    common = tree / git.ask(tree, "rev-parse", "--git-common-dir")
    (root / ".git/objects/info/alternates").write_bytes(os.fsencode(common / "objects"))
    if (common / "shallow").exists():
        shutil.copy(common / "shallow", root / ".git")
    options = (
        "-c",
        "core.splitIndex=false",
        "-c",
        "core.hooksPath=/dev/null",
        "-c",
        f"lfs.storage={common / 'lfs'}",
    )
    git.ask(root, *options, "checkout", "--quiet", "--detach", commit)


def _move_into_view(source: Path, folder: str, layers: Layers) -> None:
    for entry in list(source.iterdir()):
        path = os.path.join(folder, entry.name)  # noqa: PTH118 (the layers take strings)
        place = Path(layers.find(path)[0])
        if all(each.is_dir() and not each.is_symlink() for each in (entry, place)):
            _move_into_view(entry, path, layers)
        else:
            layers.hide(path)
            entry.rename(layers.slot(path))
