"""Reads what a command, and the shell scripts that it names, say of their nodes and of Slurm."""

import re
import shlex
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path, PurePath

from stepbench.processes import srun

_WORD = re.compile(r"[\w./+@-]+")
_COMMENT = re.compile(r"(?m)(^|\s)#.*")
_BEFORE_A_PROGRAM = (
    r"""^|[;&|(`"']|\b[A-Z_]+=|(\s-c|\b(exec|time|env|nohup|if|then|else|do)|\b[A-Z_]+=\S*)\s"""
)
_SRUN = re.compile(rf"""(?m)({_BEFORE_A_PROGRAM})\s*(/[\w/.-]*/)?srun(?=[\s"']|$)""")
_SHELL = re.compile(rb"#!.*\b(ba|z|da)?sh\b")
_SHELL_SUFFIXES = (".sh", ".bash", ".sbatch", ".slurm")
_LARGEST_SCRIPT_BYTES = 2**18
_LAUNCHER = re.compile(r"torchrun|torch\.distributed\.(run|launch)|accelerate([-.].*launch)?")
_NODE_OPTION = re.compile(r"(--nnodes|--num[-_]machines)[= ](\d+)(?::(\d+))?(?!\S)|--standalone(?!\S)")
_OF_A_TRAINER = re.compile(r"(?<!\S)((?:--|\+*)trainer\.num_nodes)[= ](\d+)(?!\S)")


@dataclass(frozen=True)
class NodeOption:
    """Describes an option that says for how many nodes a command is."""

    name: str
    least: int
    most: int


class CommandText:
    def __init__(self, argv: list[str], cwd: Path) -> None:
        self._argv = argv
        self._scripts = _shell_scripts(" ".join(argv), cwd)
        self._text = "\n".join([" ".join(argv), *(_COMMENT.sub("", each) for each in self._scripts)])

    @property
    def uses_srun(self) -> bool:
        return bool(_SRUN.search(self._text))

    @property
    def is_for_slurm(self) -> bool:
        """Says whether it takes its nodes from the Slurm job in which it runs."""
        return self.uses_srun or bool(re.search(r"\$\{?SLURM_(NNODES|JOB_NUM_NODES)\b", self._text))

    def leading_srun(self) -> srun.Step | None:
        """Gives the `srun` with which the command begins. One whose options a shell fills in is not read."""
        words = self._words()
        if not words or words[0] != "srun":
            return None
        if any("$" in value for value in srun.split(words[1:]).options.values()):
            return None
        return srun.parse(words[1:])

    def node_options(self) -> list[NodeOption]:
        """Lists those of the command itself. A shell script's are known only once it has chosen a branch."""
        words, found = self._words(), []
        if (step := self.leading_srun()) and step.options.keys() & {"nodes"}:
            found.append(NodeOption("srun --nodes", nodes := step.nodes(1), nodes))
        elif step and step.count("ntasks") == 1:
            found.append(NodeOption("srun --ntasks", 1, 1))
        # What follows the script's name is the script's, and may be about the nodes of a graph.
        before = list(takewhile(lambda word: not word.endswith(".py"), words))
        if any(_LAUNCHER.fullmatch(PurePath(word).name) for word in before):
            for match in _NODE_OPTION.finditer(" ".join(before)):
                least = int(match[2] or 1)
                found.append(NodeOption(match[1] or match[0], least, int(match[3] or least)))
        for match in _OF_A_TRAINER.finditer(" ".join(words)):
            found.append(NodeOption(match[1], int(match[2]), int(match[2])))
        return found

    def directives(self) -> srun.Step:
        """Gives the options in the `#SBATCH` lines of its shell scripts."""
        options: dict[str, str] = {}
        for line in re.findall(r"(?m)^#SBATCH[ \t]+(.*)", "\n".join(self._scripts)):
            with suppress(ValueError):
                options |= srun.split(shlex.split(line, comments=True)).options
        return srun.Step(options, [])

    def _words(self) -> list[str]:
        """Gives its words, also where they are the text of a shell that starts just one program."""
        if len(self._argv) == 3 and self._argv[1] == "-c" and self._argv[0] in ("bash", "sh"):
            with suppress(ValueError):
                return [] if re.search(r"[;&|\n]", self._argv[2]) else shlex.split(self._argv[2])
        return self._argv


def _shell_scripts(command: str, cwd: Path) -> list[str]:
    """Gives the text of each shell script that the command names, and that those name in turn."""
    found: dict[Path, str] = {}
    words = _WORD.findall(command)
    for word in words:
        with suppress(OSError):
            if (path := cwd / word) in found or not path.is_file():
                continue
            if path.stat().st_size > _LARGEST_SCRIPT_BYTES:
                continue
            content = path.read_bytes()
            if path.suffix in _SHELL_SUFFIXES or _SHELL.match(content):
                found[path] = content.decode(errors="replace")
                words += _WORD.findall(_COMMENT.sub("", found[path]))
    return list(found.values())
