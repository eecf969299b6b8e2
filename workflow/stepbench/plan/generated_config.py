"""Configs that a command makes for its user. Each is left in the results folder, to be run again."""

import os
import re
import shlex
from pathlib import Path
from string import ascii_lowercase

import yaml

from stepbench.backends import host
from stepbench.errors import InputError
from stepbench.forwarding.commands import shown_lines
from stepbench.forwarding.titles import REPEATED_COMMAND
from stepbench.records import Values, write_whole
from stepbench.store import Store
from stepbench.store.masking import masked
from stepbench.workloads.command_line import literal

_QUOTED = re.compile(r"""'[^']*'|"(?:[^"\\$`]|\\.)*"|\\.""")
_FOR_A_SHELL = re.compile(r"[|&;<>()$`*?\n]|(^|[\s=])~")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")


def of_commands(commands: list[str], settings: Values, keys: Values) -> Values:
    """Builds the config of `ab`, baseline first. `keys` are the experiment's, and None ones are left out."""
    if not 2 <= len(commands) <= len(ascii_lowercase):
        raise InputError(
            'give 2 to 26 commands, each in quotes, as in `stepbench ab "python train.py" "python train.py '
            '--compile"`'
        )
    variants: dict[str, Values] = {}
    for name, text in zip(ascii_lowercase, commands, strict=False):
        if (own := of_a_command(text)) in variants.values():  # to see what noise alone does
            own["env"] = own.get("env", {}) | {REPEATED_COMMAND: name}
        variants[name] = own
    experiment = {"workload": "script", "settings": given(settings), "roles": {"command": "switch"}}
    experiment |= {"variants": variants, "profile": ["torch"]} | given(keys)
    return {
        "title": " against ".join(reversed(shown_lines(commands)[:2]))
        + (" and others" if len(commands) > 2 else ""),
        "experiments": {"ab": experiment},
    }


def of_a_race(commands: list[str], settings: Values, keys: Values) -> Values:
    """Builds the config of `race`, which is that of `ab` with a target and without a profile."""
    config = of_commands(commands, settings, keys)
    del (experiment := config["experiments"]["ab"])["profile"]
    return config | {"machine_card": False, "experiments": {"race": experiment}}


def of_a_search(words: list[str], settings: Values, search: Values | str, keys: Values) -> Values:
    """Builds the config of `tune`."""
    text = as_one_text(words)
    experiment = {"workload": "script", "settings": of_a_command(text) | given(settings), "search": search}
    return {
        "title": f"Tuning {shown_lines([text])[0]}",
        "experiments": {"tune": experiment | {"profile": ["torch"]} | given(keys)},
    }


def of_a_profile(words: list[str], settings: Values) -> Values:
    """Builds the config of `profile`, which has one point."""
    experiment = {"workload": "script", "settings": of_a_command(as_one_text(words)) | given(settings)}
    passes = {"repeats": 1, "parity": False, "profile": ["torch"]}
    return {"machine_card": False, "experiments": {"profile": experiment | passes}}


def as_one_text(words: list[str]) -> str:
    """A single word is taken as a whole quoted command, as a shell reads it."""
    return words[0] if len(words) == 1 else shlex.join(words)


def of_a_command(text: str) -> Values:
    """Gives a command's settings."""
    words, variables = words_and_variables(text)
    env = {name: literal(value) for name, value in variables.items()}
    return {"command": list(map(literal, words))} | ({"env": env} if env else {})


def words_and_variables(text: str) -> tuple[list[str], dict[str, str]]:
    """Reads a command as a shell would. A shell runs it only where that is needed."""
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise InputError(f"the command `{text}` cannot be split into words: {str(error).lower()}") from None
    if _FOR_A_SHELL.search(_QUOTED.sub("", text)):
        return ["bash", "-c", text], {}
    variables = {}
    while words and _ASSIGNMENT.match(words[0]):
        name, _, value = words.pop(0).partition("=")
        variables[name] = value
    if not words:
        raise InputError(f"the command `{text}` names no program")
    return words, variables


def given(values: Values) -> Values:
    return {name: value for name, value in values.items() if value is not None}


def save(name: str, config: Values, folder: Path) -> Path:
    """Saves a config, and gives the file to run. Results get shared, so one with a secret runs from memory.

    Take the lock on the results first, since a running sweep may need the file that this replaces.
    """
    root = Store().root
    public = masked(config)
    write_whole(root / name, as_yaml(public | {"folder": os.path.relpath(folder.resolve(), root.resolve())}))
    if public == config:
        return (root / name).absolute()
    os.write(private := host.file_in_memory(name), as_yaml(config | {"folder": str(folder.resolve())}))
    return Path(f"/proc/{os.getpid()}/fd/{private}")


def as_yaml(config: Values) -> bytes:
    return yaml.dump(config, Dumper=_AsTyped, sort_keys=False, allow_unicode=True, width=110).encode()


class _AsTyped(yaml.SafeDumper):
    """Writes numbers and truth values without quotes, though a config's were read as text."""

    def represent_text(self, text: str) -> yaml.ScalarNode:
        tag = self.resolve(yaml.ScalarNode, text, (True, False))  # type: ignore[no-untyped-call]
        return (
            self.represent_scalar(tag, text)
            if tag.endswith(("int", "float", "bool"))
            else self.represent_str(text)
        )

    def represent_words(self, items: list[object]) -> yaml.SequenceNode:
        return self.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=True)


_AsTyped.add_representer(str, _AsTyped.represent_text)
_AsTyped.add_representer(list, _AsTyped.represent_words)
