"""Checks the manual against the code. Run as a program, it rewrites the manual's table of settings."""

import re

import pytest
import yaml

from repositories import commit, git
from stepbench import workloads
from stepbench.plan.expansion import as_text
from stepbench.settings import TaskSettings
from stepbench.training.settings import DeviceSettings, TrainingSettings
from sweeps import ROOT, plan_config

PAGE = ROOT / "docs/configuration.md"
MARK = "<!-- settings: written by `python tests/test_docs.py` -->\n"
SHARED = {
    "Every workload": TaskSettings,
    "Every workload but `command` and `script`": DeviceSettings,
    "Training workloads": TrainingSettings,
}
EXAMPLES = [
    block
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for block in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL)
    if "experiments" in yaml.safe_load(block)
]


def settings_tables():
    lines = []
    for title, schema in (
        SHARED | {f"`{name}`": workloads.settings_class(name) for name in workloads.names()}
    ).items():
        lines += ["", f"### {title}", "", "| Setting | Role | Default | Meaning |", "|---|---|---|---|"]
        parent = next((base for base in schema.__mro__[1:] if base in SHARED.values()), None)
        for name, field in schema.model_fields.items():
            inherited = parent and parent.model_fields.get(name)
            if inherited and inherited.default == field.default:
                continue
            default = "required" if field.is_required() else f"`{as_text(field.default)}`"
            choices = ", ".join(f"`{choice}`" for choice in schema.choices(name))
            meaning = field.description or (inherited and inherited.description)
            assert meaning, f"{name} has no description"
            lines.append(
                f"| `{name}` | {schema.role(name)} | {default} | {meaning}{choices and f' ({choices})'} |"
            )
    return "\n".join(lines) + "\n"


def test_the_manual_lists_every_setting():
    assert PAGE.read_text().partition(MARK)[2] == settings_tables()


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_the_manuals_examples_plan(example):
    git("init")
    git("update-ref", "refs/remotes/origin/main", commit())
    assert plan_config(example).jobs


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text().partition(MARK)[0] + MARK + settings_tables())
