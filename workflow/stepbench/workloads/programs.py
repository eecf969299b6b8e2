"""What `command` and `script` share: a command line whose placeholders are settings."""

import re
import shutil
from collections.abc import Collection
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import (
    ConfigDict,
    Field,
    ModelWrapValidatorHandler,
    PrivateAttr,
    field_validator,
    model_validator,
)

from stepbench.errors import InputError, suggest
from stepbench.records import RUN_DIR, Values
from stepbench.settings.base import LATER_NAMES, Role, TaskSettings, Text

# `{{name}}` is a literal `{name}`. A shell's `${name}` and other braces, as in JSON, are left alone.
_PLACEHOLDER = re.compile(r"\{(\{[^\W\d][\w-]*\})\}|(?<!\$)\{([^\W\d][\w-]*)\}")


class ProgramSettings(TaskSettings):
    """Any further setting fills the `{name}` placeholders of `command` and `env`."""

    model_config = ConfigDict(extra="allow")
    _roles: ClassVar[dict[str, Role]] = {}

    command: list[Text] = Field(
        min_length=1, description="the program and its arguments", json_schema_extra={"role": "work"}
    )

    _own: Values = PrivateAttr(default_factory=dict)
    """The settings that have a name of ours, and that a placeholder has taken for the program."""

    @classmethod
    def with_roles(cls, roles: dict[str, Role]) -> type[Self]:
        made: Any = type(cls.__name__, (cls,), {"__module__": cls.__module__})
        made._roles = roles
        return made

    @classmethod
    def _yielding(cls) -> Collection[str]:
        """The names that a placeholder can take."""
        raise NotImplementedError

    @classmethod
    def _shared(cls, ours: Values) -> Collection[str]:
        """Those of them that serve us too, beside these other settings."""
        return ()

    @model_validator(mode="wrap")
    @classmethod
    def _keep_own_settings(cls, given: Any, validated: ModelWrapValidatorHandler[Self]) -> Self:
        """As they were typed, which is how they reach the command and its id."""
        if not isinstance(given, dict):
            return validated(given)
        command, env = given.get("command"), given.get("env")
        used = placeholders(
            [
                *(command if isinstance(command, list) else []),
                *(env.values() if isinstance(env, dict) else []),
            ]
        )
        own = {name: given[name] for name in cls._yielding() if name in given and name in used}
        ours = {name: value for name, value in given.items() if name not in own}
        settings = validated(ours | {name: own[name] for name in own if name in cls._shared(ours)})
        settings._own = own
        settings._check(used)
        return settings

    @field_validator("command", mode="before")
    @classmethod
    def _no_shell(cls, command: Any) -> Any:
        if isinstance(command, str):
            raise ValueError("no shell reads it, so write a list: [python, train.py, --lr, 0.1]")
        if isinstance(command, list) and any(isinstance(argument, dict) for argument in command):
            raise ValueError('put a placeholder in quotes, as in "{workers}"')
        return command

    def _check(self, used: set[str]) -> None:
        values = self._fillings()
        for name in sorted(set(self.model_extra or ()) - used):
            hint = suggest(name, [*type(self).model_fields, *used])
            raise ValueError(f"unknown setting '{name}', which no {{{name}}} in the command uses; {hint}")
        for name in sorted(used):
            if name not in values or (name in LATER_NAMES and name not in self._own):
                raise ValueError(
                    f"{{{name}}} names no setting; add one, or write {{{{{name}}}}} for the text"
                )
            if not isinstance(values[name], str | int | float):
                raise ValueError(f"'{name}' fills a placeholder, so it must be a single value")
        if len(self.hosts) > 1:
            raise ValueError(
                "hosts: a command runs on one host; make `hosts` a matrix axis to compare several"
            )

    def role_of(self, name: str) -> Role:
        return self._roles.get(name) or ("work" if name in self._own else type(self).role(name))

    def worth_trying(self, name: str) -> list[Any]:
        return []

    def taken(self) -> set[str]:
        return set(self._own)

    def values(self) -> Values:
        return super().values() | self._own

    def identity(self) -> Values:
        return super().identity() | self._own

    def environment(self) -> dict[str, str]:
        return {name: self._filled(value) for name, value in self.env.items()}

    def files(self, folder: Path) -> list[Path]:
        argv = self._argv()
        named = [
            candidate
            for argument in argv
            for candidate in (argument, argument.partition("=")[2])
            if candidate.endswith((".py", ".sh")) and len(candidate) < 256
        ]
        if not ((folder / argv[0]).is_file() or shutil.which(argv[0]) or self.commit) and argv[0] in named:
            raise InputError(f"command: there is no {argv[0]} in {folder}")
        return [folder / name for name in named if (folder / name).is_file()]

    def _argv(self) -> list[str]:
        return [self._filled(argument) for argument in self.command]

    def _filled(self, text: str) -> str:
        return _PLACEHOLDER.sub(lambda match: match[1] or str(self._fillings()[match[2]]), text)

    def _fillings(self) -> Values:
        return {"run_dir": RUN_DIR} | self.values()


def placeholders(texts: list[Any]) -> set[str]:
    return {match[2] for text in texts for match in _PLACEHOLDER.finditer(str(text)) if match[2]}


def literal(text: str) -> str:
    """With no placeholder but `{run_dir}`."""
    return re.sub(r"(?<!\$)\{(?!run_dir\})[^\W\d][\w-]*\}", r"{\g<0>}", text)
