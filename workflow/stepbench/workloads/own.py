"""A user's own workload, named as `file.py:Class`."""

import ast
import functools
import importlib.metadata
import inspect
import re
import sys
import traceback
import types
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from stepbench.errors import InputError, suggest
from stepbench.records import Point
from stepbench.settings import names
from stepbench.settings.training import TrainingSettings
from stepbench.training.workload import Workload

_MODULE = "__workload__"
_distributions = functools.cache(importlib.metadata.packages_distributions)


def is_own(workload: str) -> bool:
    return workload.endswith(".py") or ".py:" in workload


@dataclass(frozen=True)
class OwnWorkload:
    path: Path
    class_name: str

    @classmethod
    def named(cls, reference: str, folder: Path) -> "OwnWorkload":
        file, _, class_name = reference.rpartition(":") if ".py:" in reference else (reference, "", "")
        if not (path := (folder / file).absolute()).is_file():
            raise InputError(f"workload: there is no {file} in {folder}")
        return cls(path, class_name.strip())

    @classmethod
    def of(cls, point: Point, folder: Path) -> "OwnWorkload | None":
        return cls.named(point.workload, folder) if is_own(point.workload) else None

    @staticmethod
    def is_loaded() -> bool:
        """Says whether this process has run any user's file."""
        return _MODULE in sys.modules

    @property
    def name(self) -> str:
        return f"{self.path.name}:{self.class_name}"

    @cached_property
    def files(self) -> list[Path]:
        """Lists the workload's file, and those beside it that it imports, directly or not."""
        files = [self.path]
        for file in files:
            for name in _imports(file):
                files += [found for found in self._beside(name) if found not in files]
        return files

    @cached_property
    def packages(self) -> list[str]:
        """Lists the installed distributions that the workload's files import."""
        names = {name for file in self.files for name in _imports(file) if not self._beside(name)}
        return sorted({found for name in names - {"stepbench"} for found in _distributions().get(name, [])})

    def load(self) -> type[Workload]:
        """Runs the file, with its folder first on the path, as Python would."""
        sys.path.insert(0, str(self.path.parent))
        module = sys.modules[_MODULE] = types.ModuleType(_MODULE)
        module.__file__ = str(self.path)
        try:
            # From the source: cached bytecode would miss an edit within the same second.
            exec(compile(self.path.read_bytes(), self.path, "exec"), vars(module))
        except (Exception, SystemExit) as error:
            raise InputError(self._config_as_setting(error) or self.explain(error)) from None
        return self._checked(vars(module))

    def settings_class(self) -> type[TrainingSettings]:
        """Loads the class's Settings, and leaves nothing behind to shadow another workload's modules."""
        path, known = list(sys.path), set(sys.modules)
        try:
            with redirect_stdout(sys.stderr):
                return self.load().Settings
        finally:
            sys.path[:] = path
            for name in set(sys.modules) - known - {_MODULE}:
                if self._beside(name.partition(".")[0]):
                    del sys.modules[name]

    def explain(self, error: BaseException) -> str:
        """Words an error, starting with the last place in the user's files that it passed."""
        places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
        text = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        if isinstance(error, SyntaxError):
            places.append((error.filename or "", error.lineno))
            text = f"{type(error).__name__}: {error.msg}"
        elif isinstance(error, SystemExit):
            text = "it exits when imported; put a script's own work under `if __name__ == '__main__':`"
        elif "find_unused_parameters" in text:
            text = "some parameters get no gradient, so ranks cannot average them; remove or freeze them"
        own = [(Path(file), line) for file, line in places if Path(file) in self.files]
        return f"{own[-1][0].relative_to(self.path.parent)}:{own[-1][1]}: {text}" if own else text

    def _checked(self, found: dict[str, object]) -> type[Workload]:
        classes = {
            name: value
            for name, value in found.items()
            if isinstance(value, type) and issubclass(value, Workload) and value is not Workload
        }
        if self.class_name in found and self.class_name not in classes:
            raise InputError(f"{self._place()}: {self.class_name} must be a subclass of stepbench.Workload")
        if self.class_name not in classes:
            what = f"has no class '{self.class_name}'" if self.class_name else "needs `:Class` after it"
            raise InputError(f"{self.path.name} {what}; {suggest(self.class_name, classes)}")
        task = classes[self.class_name]
        if inspect.isabstract(task):
            lacking = " and ".join(f"{name}()" for name in sorted(task.__abstractmethods__))
            raise InputError(f"{self._place()}: {self.class_name} lacks {lacking}")
        settings: object = task.Settings
        if not (isinstance(settings, type) and issubclass(settings, TrainingSettings)):
            raise InputError(f"{self._place()}: write `class Settings(Workload.Settings)`")
        try:
            settings.model_rebuild()
        except Exception as error:
            raise InputError(f"{self._place()}: its Settings: {str(error).splitlines()[0]}") from None
        return task

    def _config_as_setting(self, error: BaseException) -> str | None:
        """Explains the error if a setting is called `model_config`, as pydantic fails without naming it."""
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if Path(frame.filename) in self.files]
        if not own or "pydantic" not in Path(frames[-1].filename).parts:
            return None
        file = Path(own[-1].filename)
        for node in ast.walk(_tree(file)):
            for line in node.body if isinstance(node, ast.ClassDef) and node.lineno == own[-1].lineno else []:
                if re.match("model_config: (?!.*ConfigDict)", ast.unparse(line)):
                    place = f"{file.relative_to(self.path.parent)}:{line.lineno}"
                    return f"{place}: {names.taken('model_config')}"
        return None

    def _place(self) -> str:
        lines = [
            node.lineno
            for node in ast.walk(_tree(self.path))
            if isinstance(node, ast.ClassDef | ast.FunctionDef) and node.name == self.class_name
        ]
        return ":".join([self.path.name, *map(str, lines[-1:])])

    def _beside(self, module: str) -> list[Path]:
        """Lists the files of a top-level module or package in the workload's folder."""
        place = self.path.parent / module
        if (file := place.with_name(f"{module}.py")).is_file():
            return [file]
        # An installed package wins over a plain folder of its name.
        if module == "stepbench" or (module in _distributions() and not (place / "__init__.py").exists()):
            return []
        return sorted(file for file in place.rglob("*.py") if file.is_file())


def _tree(file: Path) -> ast.Module:
    try:
        return ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):  # reported when it is imported
        return ast.Module([], [])


def _imports(file: Path) -> Iterator[str]:
    for node in ast.walk(_tree(file)):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]
