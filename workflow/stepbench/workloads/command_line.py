"""What `command` and `script` share: a command line whose placeholders are settings."""

import re
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import ConfigDict, Field, ModelWrapValidatorHandler, field_validator, model_validator

from stepbench.errors import InputError, suggest
from stepbench.records import RUN_DIR, Values
from stepbench.settings.base import Role, Text, setting
from stepbench.settings.spec import Spec, TaskSettings, spec, spec_class
from stepbench.switches.base import Place

_OPPOSITES = {
    spelt(one): spelt(other)
    for pair in (("false", "true"), ("no", "yes"), ("off", "on"), ("0", "1"))
    for one, other in (pair, pair[::-1])
    for spelt in (str.lower, str.title, str.upper)
}
# `{{name}}` is a literal `{name}`. A shell's `${name}` and other braces, as in JSON, are left alone.
_PLACEHOLDER = re.compile(r"\{(\{[^\W\d][\w-]*\})\}|(?<!\$)\{([^\W\d][\w-]*)\}")


class CommandLineSettings(TaskSettings):
    """Any further setting fills the `{name}` placeholders of `command` and `env`."""

    model_config = ConfigDict(extra="allow")
    _roles: ClassVar[dict[str, Role]] = {}

    command: list[Text] = Field(
        min_length=1, description="the program and its arguments", json_schema_extra={"role": "work"}
    )
    nodes: Annotated[int, Field(ge=1, le=4096)] | None = setting(
        "shape",
        None,
        "how many nodes start the command; by default all `hosts`, or what the command says",
        shared=False,
    )

    @model_validator(mode="wrap")
    @classmethod
    def _keep_own_settings(cls, given: Any, validated: ModelWrapValidatorHandler[Self]) -> Self:
        """A setting that fills a placeholder stays as it was typed, even if it has a name of ours."""
        if not isinstance(given, dict):
            return validated(given)
        command, env = given.get("command"), given.get("env")
        used = placeholders(command if isinstance(command, list) else [])
        used |= placeholders(list(env.values()) if isinstance(env, dict) else [])
        claimed = sorted(used & given.keys() & cls.model_fields.keys() - {"command", "env"})
        taken = [name for name in claimed if not spec_class(cls).follows(name, given[name])]
        settings = validated({name: value for name, value in given.items() if name not in taken})
        for name in claimed:
            settings._shadowed[name], vars(settings)[name] = getattr(settings, name), given[name]
        found = spec(settings)
        assert isinstance(found, CommandLineSpec)
        found.check(used)
        return settings

    @field_validator("command", mode="before")
    @classmethod
    def _no_shell(cls, command: Any) -> Any:
        if isinstance(command, str):
            raise ValueError("no shell reads it, so write a list: [python, train.py, --lr, 0.1]")
        if isinstance(command, list) and any(isinstance(argument, dict) for argument in command):
            raise ValueError('put a placeholder in quotes, as in "{workers}"')
        return command


@spec.register(CommandLineSettings)
class CommandLineSpec(Spec):
    def check(self, used: set[str]) -> None:
        """Checks that the settings and the placeholders, which `used` names, fit each other."""
        values = self._fillings()
        for name in sorted(set(self.settings.model_extra) - used):
            hint = suggest(name, [*self.base.model_fields, *used])
            raise ValueError(f"unknown setting '{name}', which no {{{name}}} in the command uses; {hint}")
        for name in sorted(used):
            if values.get(name) in (None, []) and name not in self.own_names():
                raise ValueError(
                    f"{{{name}}} names no setting; add one, or write {{{{{name}}}}} for the text"
                )
            if not isinstance(values[name], str | int | float):
                raise ValueError(f"'{name}' fills a placeholder, so it must be a single value")
        if len(set(self.ours.hosts)) < len(self.ours.hosts):
            raise ValueError("hosts: one is named twice; the command's launcher sets the ranks on each")

    def node_count(self) -> int:
        return self.ours.nodes or 1

    def ranks(self) -> int:
        """Counts the processes that stepbench starts, which is one on each node."""
        return self.node_count()

    def role(self, name: str) -> Role:
        return self.settings._roles.get(name) or (
            "work" if name in self.settings._shadowed else super().role(name)
        )

    def own_names(self) -> Collection[str]:
        return [*self.settings.model_extra, *self.settings._shadowed, "command"]

    def worth_trying(self, name: str, place: Place) -> list[Any]:
        if name not in self.own_names():
            return super().worth_trying(name, place)
        now = self.values()[name]  # A program's own settings stay text.
        if isinstance(now, bool):
            return [not now]
        return [_OPPOSITES[str(now)]] if str(now) in _OPPOSITES else []

    def environment(self) -> dict[str, str]:
        return {name: self._filled(value) for name, value in self.ours.env.items()}

    def files(self, folder: Path) -> list[Path]:
        argv = self.argv()
        named = [
            candidate
            for argument in argv
            for candidate in (argument, argument.partition("=")[2])
            if candidate.endswith((".py", ".sh")) and len(candidate) < 256
        ]
        if (
            not ((folder / argv[0]).is_file() or shutil.which(argv[0]) or self.ours.commit)
            and argv[0] in named
        ):
            raise InputError(f"command: there is no {argv[0]} in {folder}")
        return [folder / name for name in named if (folder / name).is_file()]

    def argv(self) -> list[str]:
        return [self._filled(argument) for argument in self.ours.command]

    def _filled(self, text: str) -> str:
        return _PLACEHOLDER.sub(lambda match: match[1] or str(self._fillings()[match[2]]), text)

    def _fillings(self) -> Values:
        return {"run_dir": RUN_DIR} | self.values()


def with_roles(schema: type[TaskSettings], roles: Mapping[str, Role]) -> type[TaskSettings]:
    if not roles:
        return schema
    if not issubclass(schema, CommandLineSettings):
        raise InputError("`roles` is for a `script` or a `command`; a class declares its own with `Switch`")
    made: Any = type(schema.__name__, (schema,), {"__module__": schema.__module__})
    made._roles = dict(roles)
    return made


def placeholders(texts: list[Any]) -> set[str]:
    return {match[2] for text in texts for match in _PLACEHOLDER.finditer(str(text)) if match[2]}


def literal(text: str) -> str:
    """Escapes the text, so that it has no placeholder but `{run_dir}`."""
    return re.sub(r"(?<!\$)\{(?!run_dir\})[^\W\d][\w-]*\}", r"{\g<0>}", text)
