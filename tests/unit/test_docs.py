"""Checks the manual against the code. Run as a program, it rewrites the manual's settings and columns."""

import json

import msgspec

from stepbench import workloads
from stepbench.analysis.tables.columns import layouts
from stepbench.plan.expansion import as_text
from stepbench.records.answer import Answer
from stepbench.settings.base import choices
from stepbench.settings.spec import TaskSettings, role
from stepbench.settings.training import DeviceSettings, TrainingSettings
from sweeps import ROOT

PAGE = ROOT / "docs/configuration.md"
SCHEMA = ROOT / "docs/answer.schema.json"
MARK = "<!-- settings: written by `make docs` -->\n"
SHARED = {
    "Every workload": TaskSettings,
    "Every workload but `command` and `script`": DeviceSettings,
    "Training workloads": TrainingSettings,
}
TABLES, COLUMNS = ROOT / "docs/tables.md", "<!-- columns: written by `make docs` -->\n"


def column_tables():
    lines = []
    for title, suffix, group in (
        ("Files", ".csv", layouts().files),
        ("On the pages only", "", layouts().pages),
    ):
        lines += ["", f"## {title}"]
        for name, layout in group.items():
            lines += ["", f"### {name}{suffix}", "", f"One row for each {layout.row}.", ""]
            lines += ["| Column | Unit | Meaning |", "|---|---|---|"]
            for key, column in (layout.columns | layout.further).items():
                unit = column.unit.replace("<", "&lt;") * (column.unit not in ("text", "name", "word"))
                lines.append(f"| `{key}`{' (*)' * (key in layout.further)} | {unit} | {column.meaning} |")
    return "\n".join(lines) + "\n"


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
            values = ", ".join(f"`{choice}`" for choice in choices(schema, name))
            meaning = field.description or (inherited and inherited.description)
            assert meaning, f"{name} has no description"
            lines.append(
                f"| `{name}` | {role(schema, name)} | {default} | {meaning}{values and f' ({values})'} |"
            )
    return "\n".join(lines) + "\n"


def schema_of_the_answer():
    """Every field is always printed, also one that has a default."""
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema"} | msgspec.json.schema(Answer)
    for each in schema["$defs"].values():
        if "properties" in each:
            each["required"] = list(each["properties"])
    return json.dumps(schema, indent=2) + "\n"


def test_the_published_schema_is_that_of_the_answer():
    assert SCHEMA.read_text() == schema_of_the_answer()


def test_the_manual_lists_every_setting():
    assert PAGE.read_text().partition(MARK)[2] == settings_tables()


def test_the_manual_explains_every_column():
    assert TABLES.read_text().partition(COLUMNS)[2] == column_tables()


if __name__ == "__main__":
    SCHEMA.write_text(schema_of_the_answer())
    for page, mark, tables in ((PAGE, MARK, settings_tables), (TABLES, COLUMNS, column_tables)):
        page.write_text(page.read_text().partition(mark)[0] + mark + tables())
