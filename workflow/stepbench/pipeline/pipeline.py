"""The logic behind the Snakefile.

Results are not the outputs of rules, because Snakemake deletes an output before it runs a job again. The
planner lists what is left to do, and each job's output is a receipt in a folder that is new for every
invocation. A gate opens stage n once stage n - 1 has all its receipts.
"""

import atexit
import functools
import os
import shutil
import sys
import uuid
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from stepbench import installation, records
from stepbench.analysis.problems import problems
from stepbench.analysis.progress import Progress, Step
from stepbench.errors import InputError, plain_errors, suggest
from stepbench.hardware.machine import probe
from stepbench.launch import slurm
from stepbench.launch.countdown import Countdown
from stepbench.launch.supervisor import supervise
from stepbench.pipeline.snakemake_internals import Snakemake
from stepbench.plan.config import load_config
from stepbench.plan.planner import make_plan
from stepbench.records import Job, Plan
from stepbench.store import Store


def parse_overrides(overrides: dict[str, Any]) -> tuple[str, bool]:
    """The tag, and whether to retry failed runs."""
    for key in overrides:
        if key not in ("retry", "tag"):
            raise InputError(
                f"--config {key}: put it in the config file, or {suggest(key, ['retry', 'tag'])}"
            )
    if overrides.get("retry", "failed") != "failed":
        raise InputError(f"--config retry={overrides['retry']}: the only value is `failed`")
    return str(overrides.get("tag", "")), "retry" in overrides


def record_refusals(plan: Plan, jobs: list[Job], store: Store) -> set[str]:
    """Ends as `unsupported` the jobs that ask for more than the cluster has, which would wait for ever."""
    refusal, refused = functools.cache(slurm.refusal), set()
    for job in jobs:
        point = plan.points[job.point]
        if point.allocation and (why := refusal(point.allocation, point.nodes, slurm.minutes(job, point))):
            supervise(plan, job, store, refusal=why)
            refused.add(job.id)
    return refused


@functools.cache
def _load_plan(path: str) -> Plan:
    return records.load(Path(path), Plan)


class Pipeline:
    def __init__(self, workflow: Any) -> None:
        self.snakemake = Snakemake(workflow)
        self.store = Store()
        self._refused: set[str] = set()
        self._token = uuid.uuid4().hex[:12]
        self.checked = f"{self.store.scratch}/{self._token}/checked"

    def command(self, script: str) -> Callable[[Any], list[str]]:
        """The start of a job's command line: the script, and the plan that it reads."""
        path = installation.ROOT / "scripts" / f"{script}.py"
        return lambda wildcards: [sys.executable, str(path), self.frozen_plan(wildcards)]

    def frozen_plan(self, wildcards: Any) -> str:
        return f"{self.store.scratch}/{wildcards.get('token', self._token)}/plan.json"

    def own_environment(self, wildcards: Any) -> None:
        """No rule gets a conda environment: the installed torch and libraries are what is being measured."""

    def all_cores(self, wildcards: Any) -> int:
        """Snakemake caps this at `--cores`, so nothing else of the sweep runs beside the job."""
        return self.snakemake.cores or 1

    def slurm_resources(self) -> dict[str, Callable[[Any], int | str | None]]:
        """Each job's own, by name. Off a cluster there are none."""

        def resource(name: str) -> Callable[[Any], int | str | None]:
            return lambda wildcards: self._request(wildcards).get(name)

        return {name: resource(name) for name in slurm.RESOURCES}

    def targets(self, wildcards: Any) -> list[str]:
        unchecked = self._is_stale or problems(self._progress)
        return [str(self.store.report), *([self.checked] if unchecked else [])]

    def report_inputs(self, wildcards: Any) -> list[str]:
        if self._is_stale:
            self.snakemake.force("report")
        # Listed in order, the chain of gates is built without deep recursion.
        return [
            f"{self.store.scratch}/{self._token}/{stage}/gate"
            for stage in range(len(self._stages) + 1)
            if self._stages
        ]

    def gate_inputs(self, wildcards: Any) -> list[str]:
        if (before := int(wildcards.stage) - 1) < 0:
            return []
        folder = f"{self.store.scratch}/{wildcards.token}/{before}"
        return [f"{folder}/gate", *(f"{folder}/{step.rule}/{step.item}" for step in self._stages[before])]

    def start(self) -> None:
        """Called when jobs are about to run."""
        self.snakemake.quieten_scheduler()
        self.snakemake.drop_chatter()
        self.snakemake.survive_closed_output()
        if not self.snakemake.will_run_jobs:
            return
        jobs = self._progress.plan.jobs
        due = [jobs[step.item] for stage in self._stages for step in stage if step.item in jobs]
        Countdown(Path(self.frozen_plan({}))).begin(due)

    def _request(self, wildcards: Any) -> dict[str, int | str | None]:
        if not self.snakemake.uses_slurm:
            return {"mem_mb": 0}  # the one that Snakemake cannot do without
        # A job on the cluster reads the Snakefile again, and must neither probe nor plan.
        is_main = self.snakemake.is_main_process
        plan = self._progress.plan if is_main else _load_plan(self.frozen_plan(wildcards))
        if job := plan.jobs.get(wildcards.item):
            point = plan.points[job.point]
            nodes, minutes = point.nodes, slurm.minutes(job, point)
        else:  # features are extracted on a node of the first point that needs them
            point = next(
                each for each in plan.points.values() if each.features == wildcards.item.split(".")[0]
            )
            nodes, minutes = 1, slurm.minutes(None, point)
        assert point.allocation
        one_gpu = msgspec.structs.replace(point.allocation, gpus=min(1, point.allocation.gpus))
        return slurm.resources(point.allocation if job else one_gpu, nodes, minutes)

    @cached_property
    def _is_stale(self) -> bool:
        return bool(self._stages) or not self._progress.report_is_current()

    @cached_property
    def _stages(self) -> list[list[Step]]:
        with plain_errors():
            progress = self._progress
            return progress.stages(parse_overrides(self.snakemake.overrides)[1], self._refused)

    @cached_property
    def _progress(self) -> Progress:
        with plain_errors():
            files = self.snakemake.config_files or [installation.DEFAULT_CONFIG]
            if len(files) > 1:
                raise InputError(
                    f"give one config file, not {len(files)}; a target goes before --configfile, not after it"
                )
            tag, retry = parse_overrides(self.snakemake.overrides)
            config, on_slurm = load_config(files[0]), self.snakemake.uses_slurm
            if config.machines and self.snakemake.will_run_jobs and not on_slurm:
                raise InputError(f"{files[0]} has `machines`, which are Slurm's; add `--profile slurm`")
            plan = make_plan(config, probe(self.snakemake.cores), tag, on_slurm)
            self.snakemake.judge_by_times_alone()
            if self.snakemake.will_run_jobs:
                self._take_over()
                self.store.save_plan(plan)
                # This copy keeps the secrets under `env`, so only its owner may read it.
                (self.store.scratch / self._token).mkdir(0o700, parents=True)
                records.save(Path(self.frozen_plan({})), plan)
                if on_slurm:
                    self._refused = record_refusals(
                        plan, Progress.read(plan, self.store).due(retry), self.store
                    )
                    # The plugin cannot say `--mem=0`, for all of a node's memory.
                    os.environ["SBATCH_MEM_PER_NODE"] = "0"
            return Progress.read(plan, self.store)

    def _take_over(self) -> None:
        self._lock = self.store.exclusive()
        self.snakemake.recover_from_kill()
        self._tidy()
        atexit.register(self._tidy)

    def _tidy(self) -> None:
        shutil.rmtree(self.store.scratch, ignore_errors=True)
