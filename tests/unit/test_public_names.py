"""The names that a release's manual shows keep working. public_names.yaml lists them, and only ever grows."""

import pytest
import typer.main
import yaml

from stepbench import Workload, workloads
from stepbench.analysis.tables.columns import layouts
from stepbench.cli import app
from stepbench.data.dataset import KINDS, dataset_class
from stepbench.plan.config import ConfigFile, ExperimentConfig, ImportConfig, MachineConfig
from stepbench.plan.overrides import Overrides
from stepbench.settings.base import choices
from stepbench.store.installation import presets
from sweeps import SUPPORT


def names_of_today():
    commands = typer.main.get_command(app).commands
    schemas = {
        "config": ConfigFile,
        "experiment": ExperimentConfig,
        "import": ImportConfig,
        "machine": MachineConfig,
        "--config": Overrides,
        "class": Workload.Settings,
        **{f"dataset {kind}": dataset_class(kind) for kind in KINDS},
        **{f"workload {name}": workloads.settings_class(name) for name in workloads.names()},
    }
    found = {"presets": list(presets()), "Workload": [name for name in dir(Workload) if name[0] != "_"]}
    for name, command in commands.items():
        found[f"stepbench {name}"] = [
            each for option in command.params for each in option.opts if each[0] == "-"
        ]
    for name, schema in schemas.items():
        values = [f"{key}={each}" for key in schema.model_fields for each in choices(schema, key)]
        found[name] = [*schema.model_fields, *values]
    return found | {f"{name}.csv": list(layout.columns) for name, layout in layouts().files.items()}


RELEASED = yaml.safe_load((SUPPORT / "public_names.yaml").read_text())


@pytest.fixture(scope="module")
def today():
    return names_of_today()


@pytest.mark.parametrize("group", RELEASED)
def test_no_released_name_has_gone(group, today):
    assert set(RELEASED[group]) - set(today[group]) == set()
