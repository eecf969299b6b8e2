"""Adds one number to every seed that a program sets, so that one which seeds itself still varies."""

from __future__ import annotations

import numbers
from types import ModuleType
from typing import Any

from stepbench.worker.attach.imports import Imports, Run, replace


def shift_all(imports: Imports, shift: int) -> None:
    """Equal seeds stay equal, so ranks that must draw alike still do."""

    def shifted(seed: Any) -> Any:
        if isinstance(seed, (list, tuple)):
            return [*map(shifted, seed)]
        return (int(seed) + shift) % 2**32 if isinstance(seed, numbers.Integral) else seed

    def of_a_function(seed_it: Run) -> Run:
        def seeded(*args: Any, **kwargs: Any) -> Any:
            by_name = {
                name: shifted(each) if name in ("seed", "a") else each for name, each in kwargs.items()
            }
            return seed_it(*map(shifted, args[:1]), *args[1:], **by_name)

        return seeded

    def of_a_method(seed_it: Run) -> Run:
        return lambda self, *args, **kwargs: of_a_function(seed_it.__get__(self))(*args, **kwargs)

    def of_python(random: ModuleType) -> None:
        replace(random, "seed")(of_a_function)
        replace(random.Random, "seed")(of_a_method)

    def of_numpy(random: ModuleType) -> None:
        for name in ("seed", "default_rng"):
            replace(random, name)(of_a_function)

    def of_torch(torch: Any) -> None:
        original = torch.Generator

        class AnyGenerator(type(original)):  # type: ignore[misc]
            def __instancecheck__(cls, instance: object) -> bool:
                return isinstance(instance, original)

        class Generator(original, metaclass=AnyGenerator):  # type: ignore[misc, valid-type]
            """Torch's own class is compiled, and its methods cannot be replaced."""

            __module__, __qualname__ = "torch", "Generator"

            def manual_seed(self, seed: int) -> Any:
                return super().manual_seed(shifted(seed))

        torch.Generator = Generator
        seeders = (torch, torch.random, torch.cuda), (torch.cuda,)
        for name, owners in zip(("manual_seed", "manual_seed_all"), seeders):
            for owner in owners:
                replace(owner, name)(of_a_function)

    imports.after("random", of_python)
    imports.after("numpy.random", of_numpy)
    imports.after("torch", of_torch)
