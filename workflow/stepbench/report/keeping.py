"""Helps to keep what a search found, with a config that runs its winner and the edits to a script."""

import os
from pathlib import Path

from stepbench.analysis.findings import Findings
from stepbench.analysis.search.state import SearchState
from stepbench.plan.comparisons import file_name
from stepbench.plan.generated_config import as_yaml
from stepbench.records import Plan, write_whole
from stepbench.store import Store
from stepbench.store.masking import MASK

_MASKED = f"# A secret is masked in this file. Put it back where it says {MASK}.\n".encode()


def config_path(findings: Findings, store: Store) -> Path:
    names = [each.name for each in findings.plan.experiments]
    place = next(n for n, each in enumerate(findings.plan.experiments) if each is findings.experiment)
    name = file_name(names[place])
    is_taken = name in map(file_name, names[:place])
    return store.best / (f"{name}-{place + 1}.yaml" if is_taken else f"{name}.yaml")


def write_configs(every: list[Findings], plan: Plan, store: Store) -> None:
    """Writes each search's winner as a config. `plan` has the values that the findings withhold.

    Other experiments' files stay, as their runs do.
    """
    for findings in (each for each in every if each.searches):
        experiment, path = findings.experiment, config_path(findings, store)
        assert experiment.search
        roles = {"roles": experiment.search.roles} if experiment.search.roles else {}
        winners = {
            experiment.name
            + (f" {state.baseline.label.removesuffix(' baseline')}" if len(findings.searches) > 1 else ""): {
                "workload": experiment.workload,
                "settings": plan.points[state.winner.point.id].asked,
                **roles,
            }
            for state in findings.searches
            if state.winner
        }
        if not winners:
            path.unlink(missing_ok=True)
            continue
        folder = os.path.relpath(Path(findings.plan.folder).resolve(), store.best.resolve())
        text = as_yaml(
            {
                "title": findings.plan.title,
                "folder": folder,
                **experiment.search.config,
                "experiments": winners,
            }
        )
        lacks_a_secret = MASK.encode() in as_yaml(experiment.search.config | winners)
        write_whole(path, _MASKED + text if lacks_a_secret else text)


def lines_to_keep(state: SearchState) -> list[str]:
    """Gives Python lines, with comments on where they go, if the winner is a script or a command."""
    if not (winner := state.winner):
        return []
    device_type = "cpu" if winner.report and winner.report.device == "cpu" else "cuda"
    return winner.program.lines_to_keep(state.baseline.point, device_type)
