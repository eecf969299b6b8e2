"""Built-in workloads. Each is a folder with a `settings.py` that defines `Settings` without torch."""

import importlib
import pkgutil

from stepbench.errors import InputError, suggest
from stepbench.settings.spec import TaskSettings


def names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__) if module.ispkg]


def settings_class(workload: str) -> type[TaskSettings]:
    if workload not in names():
        raise InputError(f"unknown workload '{workload}'; {suggest(workload, [*names(), 'FILE.py:CLASS'])}")
    settings: type[TaskSettings] = importlib.import_module(f"{__name__}.{workload}.settings").Settings
    return settings


def task_reference(workload: str) -> str:
    return f"{__name__}.{workload}.task:Task"
