"""Hands a sweep over to Snakemake."""

import importlib.util
import itertools
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

from stepbench.errors import InputError
from stepbench.forwarding import terminal
from stepbench.store import LOCK, Store, installation, results_folder

CONFIG_KEYS = ("retry=", "tag=", "budget=", "resolution=", "repeats=", "turns=")
FOLDER = "STEPBENCH_FOLDER"
"""Names the folder in which the command was given, while Snakemake works inside the results."""
WRITES = "STEPBENCH_WRITES"
"""Holds what `--writes` gave, separated as in PATH."""


@contextmanager
def lock_for_snakemake() -> Iterator[None]:
    """Locks the results before a config is generated there, since another sweep may use the old one."""
    with Store().exclusive() as lock:
        os.set_inheritable(lock.fileno(), True)
        os.environ[LOCK] = str(lock.fileno())
        yield


def exec_snakemake(config: Path, arguments: list[str], writes: str) -> NoReturn:
    """Replaces this process by Snakemake, which works in the results, away from a user's own .snakemake."""
    from stepbench.plan.config import load_config
    from stepbench.plan.planner import check_size

    check_size(load_config(config))
    _check(arguments)
    words = [
        word for each in arguments for word in (each.split("=") if each == "--profile=slurm" else [each])
    ]
    words = [as_target(word) or word for word in words]
    if ("--profile", "slurm") in itertools.pairwise(words):
        if not importlib.util.find_spec("snakemake_executor_plugin_slurm"):
            raise InputError("--profile slurm needs `pip install snakemake-executor-plugin-slurm`")
        words[words.index("--profile") + 1] = str(installation.SLURM_PROFILE)
    if not any(re.match(r"--cores|--jobs|--profile|-[npqkF]*[cj]", word) for word in words):
        words += ["--cores", "all"]
    if not any(word.startswith("--workflow-profile") for word in words):
        # Snakemake would take a folder of the user's that is called `default` or `profiles/default`.
        words += ["--workflow-profile", str(installation.DEFAULT_PROFILE)]
    store = Store()
    if not any(re.match(r"--dry|-[a-zA-Z]*n$", word) for word in words):
        store.check_room()
    elif terminal.is_stdout_reserved():
        raise InputError("a dry run has no answer for --json; leave out one of the two")
    results_folder.claim(store.root)
    os.environ.update({FOLDER: str(Path.cwd()), WRITES: writes})
    own = {
        "snakefile": installation.SNAKEFILE,
        "configfile": config.absolute(),
        "directory": store.root.resolve(),
    }
    words += [word for option, path in own.items() for word in (f"--{option}", str(path))]
    terminal.hand_over_reserved_stdout()
    os.execv(sys.executable, [sys.executable, "-P", "-m", "stepbench.pipeline.main", *words])


def as_target(argument: str) -> str | None:
    """Gives the path within the results of a file that an argument names, such as results/report.html."""
    path, root = Path(argument).absolute(), Store().root.absolute()
    if path == root or not path.is_relative_to(root) or argument.endswith(".yaml"):
        return None
    return str(path.relative_to(root))


def _check(arguments: list[str]) -> None:
    """Catches the slips that Snakemake answers with a traceback, or by waiting for ever."""
    option = ""
    for argument in arguments:
        joined = option + argument if argument.isdecimal() else argument
        if re.fullmatch(r"(--cores|--jobs|-[cj])=?0+", joined):
            raise InputError("--cores needs 1 or more, or `all`")
        if re.fullmatch(r"-d|--directory(=.*)?", argument) or argument.startswith("results="):
            raise InputError(
                f"name the folder for the results with `--results DIR`, and leave out {argument}"
            )
        key = argument.removeprefix("--").partition("=")[0]
        if argument.startswith("--") and f"{key}=" in CONFIG_KEYS:
            raise InputError(f"this command has no --{key}; write `--config {key}=VALUE`")
        if argument.startswith("-"):
            option = argument
        elif option in ("--config", "-C") and "=" not in argument:
            raise InputError(
                f"--config takes KEY=VALUE, as in budget=10m, not '{argument}'; a config file goes first"
            )
        elif option not in ("--config", "-C") and argument.startswith(CONFIG_KEYS):
            raise InputError(f"write `--config {argument}`")
