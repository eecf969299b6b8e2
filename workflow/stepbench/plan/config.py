"""The config file's schema. Settings are checked later, against each experiment's workload."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from itertools import filterfalse
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from msgspec.structs import replace
from pydantic import BeforeValidator, StringConstraints, model_validator

from stepbench.data.dataset import KINDS, Dataset, dataset_class
from stepbench.errors import InputError, suggest
from stepbench.hardware.profilers import Profiler
from stepbench.plan.overrides import Overrides
from stepbench.plan.races import RaceKeys
from stepbench.plan.stopping_keys import StoppingKeys
from stepbench.plan.validation import validate
from stepbench.readers.categories import parse_rules, read_rules
from stepbench.records import MAX_UNPACKED_MB, Rules, StoppingRule, Values
from stepbench.settings.base import Count, CountOrZero, Mebibytes, Positive, Schema, Text
from stepbench.settings.yaml_file import read_yaml

BUILT_IN_DATA = ("sample", "synthetic")
_KIND_BY_FORMAT = {"hdf5": "text"}


def _empty_if_blank(given: Any) -> Any:
    return {} if given is None else given


def _names(given: Any) -> Any:
    names = [given] if isinstance(given, str) else given or []
    return list(dict.fromkeys(str(name).lower() for name in names))


def _searched(given: Any) -> Any:
    if isinstance(given, str) and given.lower() == "auto":
        return "auto"
    if not (given and isinstance(given, dict)):
        raise ValueError(
            "should be `auto`, or hold settings with their values, as in `compile: [false, true]`"
        )
    return given


Layer = Annotated[dict[str, Any], BeforeValidator(_empty_if_blank)]
"""Holds settings that override the ones beneath them."""


class ExperimentConfig(RaceKeys):
    workload: str
    settings: Layer = {}
    matrix: Layer = {}
    exclude: list[Layer] = []
    ladder: list[Layer] | None = None
    variants: dict[str, Layer] | None = None
    search: Annotated[dict[str, Any] | Literal["auto"] | None, BeforeValidator(_searched)] = None
    phases: list[Layer] | None = None
    leave_one_out: bool = False
    skip_emulated: bool = False
    parity: bool = True
    roles: dict[str, Literal["shape", "work", "switch"]] = {}
    fail_on: Literal["slower"] | None = None
    profile: Annotated[list[Profiler], BeforeValidator(_names)] = []

    @model_validator(mode="after")
    def _one_way_to_compare(self) -> Self:
        if self.ladder is not None and self.variants is not None:
            raise ValueError("has both `ladder` and `variants`; keep one, or make two experiments")
        if self.ladder == [] or self.variants == {}:
            raise ValueError("has an empty `ladder` or `variants`; fill it or remove it")
        if self.leave_one_out and not self.ladder:
            raise ValueError("`leave_one_out` needs a `ladder`")
        if self.skip_emulated and not self.ladder:
            raise ValueError("`skip_emulated` needs a `ladder`")
        for other in ("ladder", "variants", "phases", "fail_on") if self.search else ():
            if getattr(self, other):
                raise ValueError(f"has both `search` and `{other}`; keep one, or make two experiments")
        for other in ("search", "phases") if self.target is not None else ():
            if getattr(self, other):
                raise ValueError(f"has both `target` and `{other}`; keep one, or make two experiments")
        if self.target is not None and "parity" not in self.model_fields_set:
            self.parity = False  # A race is for changes that are meant to change the mathematics.
        return self

    @property
    def layout(self) -> Literal["search", "ladder", "variants", "matrix"]:
        return (
            "search"
            if self.search
            else "ladder"
            if self.ladder
            else "variants"
            if self.variants
            else "matrix"
        )

    def without_rungs(self, is_unwanted: Callable[[Layer], bool]) -> Self:
        return self.model_copy(update={"ladder": list(filterfalse(is_unwanted, self.ladder or [])) or None})

    def stopping_rule(self) -> StoppingRule:
        """Gives the stopping rule. A search picks its own rounds; `repeats` is only for its last stages."""
        return replace(super().stopping_rule(), is_auto=True) if self.search else super().stopping_rule()

    @property
    def listed_runs(self) -> int:
        return 1 if self.search else super().listed_runs


class ImportConfig(Schema):
    log: Text | None = None
    fields: dict[
        Literal["step", "time", "step_time", "interval_time", "loss", "count_per_step", "time_format"],
        Text | float,
    ] = {}
    profile: Annotated[
        list[Text], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)
    ] = []
    steps: Count | None = None
    ranks: Count | None = None
    global_batch: Count | None = None
    devices: Count | None = None
    against: str | None = None

    @model_validator(mode="after")
    def _names_a_file(self) -> Self:
        if not self.log and not self.profile:
            raise ValueError("needs a `log`, a `profile` or both")
        if (self.steps or self.devices) and not self.profile:
            raise ValueError("`steps` and `devices` count what is in a `profile`, and there is none")
        if (self.ranks or self.global_batch) and not self.log:
            raise ValueError("`ranks` and `global_batch` complete the figure of a `log`, and there is none")
        return self


PeakTflops = dict[Literal["fp32", "tf32", "bf16", "fp16", "fp8"], Positive]
Word = Annotated[str, StringConstraints(pattern=r"^[\w.,:+-]+$")]


class MachineConfig(Schema):
    partition: Word | None = None
    # Snakemake's plugin takes no other characters.
    gpu_type: Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_.]+$")] | None = None
    account: Word | None = None
    constraint: Text | None = None
    memory: Mebibytes | None = None
    gpus: CountOrZero | None = None
    price_per_hour: Positive | None = None
    peak_tflops: PeakTflops = {}


class ConfigFile(StoppingKeys):
    title: str = "Training benchmark"
    folder: Text = "."
    datasets: Layer = {}
    experiments: Layer = {}
    imports: Layer = {}
    machines: Layer = {}
    categories: Any = None
    max_unpacked_mb: Count = MAX_UNPACKED_MB
    machine_card: bool = True
    price_per_hour: Positive | None = None
    peak_tflops: PeakTflops = {}


@dataclass(frozen=True)
class Config:
    path: Path
    folder: Path
    """The config's paths are relative to this folder."""
    title: str
    datasets: dict[str, Dataset]
    experiments: dict[str, ExperimentConfig]
    imports: dict[str, ImportConfig]
    categories: Rules
    max_unpacked_mb: int
    machine_card: bool
    machines: dict[str, MachineConfig]
    price_per_hour: float | None
    peak_tflops: PeakTflops
    surroundings: Values
    """Holds the keys that a config of the same points would need too, as they were given."""

    def price_on(self, machine: str | None) -> float | None:
        return (self.machines[machine].price_per_hour if machine else None) or self.price_per_hour

    def peaks_on(self, machine: str | None) -> dict[str, float]:
        return dict((self.peak_tflops | (self.machines[machine].peak_tflops if machine else {})).items())


def load_config(path: Path, overrides: Overrides | None = None) -> Config:
    """Reads and checks a config. `overrides` come from the command line, and hold for every experiment."""

    def experiment(name: str, given: Any) -> ExperimentConfig:
        own = validate(ExperimentConfig, given, f"experiments.{name}")
        if overrides and overrides.writes:
            listed = own.settings.get("writes", [])
            further = [os.path.abspath(each) for each in overrides.writes.split(os.pathsep)]  # noqa: PTH100
            own.settings["writes"] = [*([listed] if isinstance(listed, str) else listed), *further]
        return own.model_copy(update=file.given() | own.given() | (overrides.given() if overrides else {}))

    try:
        file = validate(ConfigFile, read_yaml(path), "")
        if not file.experiments and not file.imports:
            raise InputError(
                "has no `experiments` and no `imports`; `stepbench init` writes a config to start from"
            )
        if not (folder := path.parent / file.folder).is_dir():
            raise InputError(f"folder: there is no folder {folder}")
        return Config(
            path,
            folder if file.folder == "." else folder.resolve(),
            file.title,
            {name: _dataset(name, given) for name, given in file.datasets.items()},
            {name: experiment(name, given) for name, given in file.experiments.items()},
            {name: validate(ImportConfig, given, f"imports.{name}") for name, given in file.imports.items()},
            _categories(file.categories, folder),
            file.max_unpacked_mb,
            file.machine_card,
            {
                name: validate(MachineConfig, given, f"machines.{name}")
                for name, given in file.machines.items()
            },
            file.price_per_hour,
            file.peak_tflops,
            file.model_dump(
                include={"datasets", "machines", "price_per_hour", "peak_tflops"},
                exclude_defaults=True,
                mode="json",
            ),
        )
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _categories(given: Any, folder: Path) -> Rules:
    try:
        return read_rules(folder / given) if isinstance(given, str) else parse_rules(given)
    except InputError as error:
        raise InputError(f"categories: {error}") from None


def _dataset(name: str, given: Any) -> Dataset:
    where = f"datasets.{name}"
    if name in BUILT_IN_DATA:
        raise InputError(f"{where}: that name is taken by built-in data; choose another")
    if not isinstance(given, dict) or "kind" not in given:
        raise InputError(f"{where}: needs a `kind` ({', '.join(KINDS)}) and a `path`")
    kind = str(given["kind"]).lower()
    if (kind := _KIND_BY_FORMAT.get(kind, kind)) not in KINDS:
        raise InputError(f"{where}: unknown kind '{kind}'; {suggest(kind, KINDS)}")
    return validate(dataset_class(kind), given | {"kind": kind}, where)
