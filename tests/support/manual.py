"""The manual's examples, and a folder that holds the files which they name."""

import gzip
import re
import shlex
import shutil
from pathlib import Path

import yaml

from sweeps import ROOT
from traces import write_dllogger, write_trace

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(language):
    return [
        block
        for page in PAGES
        for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)
    ]


def commands(language, prompt=""):
    """Gives the arguments of each `stepbench` command in the blocks of that language."""
    return {
        tuple(shlex.split(line.removeprefix(prompt), comments=True)[1:])
        for block in blocks(language)
        for line in block.splitlines()
        if line.startswith(f"{prompt}stepbench ")
    }


CONFIGS = [block for block in blocks("yaml") if "experiments" in yaml.safe_load(block)]
COMMANDS = sorted(commands("sh"))
"""The tests run these."""
SHOWN = sorted(commands("sh") | commands("console", prompt="$ "))
"""These include the commands that are shown with their output, of which only the options are checked."""
ON_A_CLUSTER = re.compile(r"\b(srun|sbatch)\b|nodes: ")
"""An example that matches needs Slurm. The cluster's tests run its like."""
READING = [words for words in COMMANDS if words[0] in ("log", "diff", "kernels")]


def lay_out():
    shutil.copy(ROOT / "examples/train.py", ".")
    for name in ("train.log", "old.log", "new.log"):
        write_dllogger(name, 1, 50)
    Path("new").mkdir()
    for length, name in enumerate(("old.json.gz", "new.json.gz", "trace.json.gz", "new/rank0.json.gz"), 50):
        Path(name).write_bytes(
            gzip.compress(Path(write_trace("plain.json", [("sgemm", 0, length, 7)], 100)).read_bytes())
        )


def briefly(words):
    """The same command, with the fewest runs."""
    return (
        (words[0], "--steps=5", *["40s" if word == "20m" else word for word in words[1:]])
        if words[0] == "tune"
        else (*words, "--repeats", "1")
    )
