"""Decides on how many nodes a `script` or a `command` runs."""

from stepbench.errors import InputError
from stepbench.launch.command_text import CommandText
from stepbench.settings.spec import Spec
from stepbench.worker.placement import contradiction


def node_count(spec: Spec, text: CommandText, in_the_job: int | None, is_submitted: bool) -> int:
    """`in_the_job` counts the nodes that the user holds. With `is_submitted`, we ask Slurm for them."""
    hosts, options = spec.ours.hosts, text.node_options()
    exact = next((option.least for option in options if option.least == option.most), None)
    # A `{nodes}` in the command makes that setting the command's, and so the command says how many.
    of_the_hosts = None if exact and "nodes" in spec.own_names() else len(hosts)
    count = spec.ours.nodes or of_the_hosts or exact
    if not count:
        available = in_the_job or (is_submitted and text.is_for_slurm and text.directives().nodes(1)) or 1
        step = text.leading_srun()
        count = step.nodes(available) if step else available if text.is_for_slurm else 1
        for option in options:  # Only ranges are left, as in `--nnodes=2:4`.
            count = max(option.least, min(available, option.most))
    for option in options:
        if not option.least <= count <= option.most:
            raise InputError("command: " + contradiction(f"its `{option.name}`", option.least, count))
    if hosts and count > len(hosts):
        raise InputError(f"nodes: {count} needs as many `hosts`, and there are {len(hosts)}")
    if in_the_job and not hosts and count > in_the_job:
        raise InputError(f"it needs {count} nodes, and this Slurm job has {in_the_job}")
    return count
