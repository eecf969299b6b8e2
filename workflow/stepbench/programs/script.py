"""A user's PyTorch script as it is. Our worker attaches to it, times its optimiser's steps, and ends it."""

import dataclasses
import time
from contextlib import suppress
from itertools import compress
from pathlib import Path

import msgspec

from stepbench import switches
from stepbench.backends import host
from stepbench.errors import InputError
from stepbench.hardware import variables
from stepbench.hardware.machine import automatic_device
from stepbench.processes.attached import AttachedRanks
from stepbench.processes.ranks import Launch, Ranks, port_for_torch
from stepbench.programs import worker_reports
from stepbench.programs.base import NodeResources, Outcome
from stepbench.programs.command import CommandLineProgram
from stepbench.programs.script_samples import count_samples
from stepbench.programs.surveys import survey_of
from stepbench.programs.window import window_of
from stepbench.records import Evidence, Machine, Point, RankReport, Request, Result, Survey, Values
from stepbench.switches.base import BaseSwitch
from stepbench.worker.protocol import FEWEST_STEPS, SURVEYS, WORKER_REQUEST, Step, WorkerReport

_NO_TRACKERS = {
    "WANDB_MODE": "disabled",
    "SWANLAB_MODE": "disabled",
    "COMET_AUTO_LOG_DISABLE": "1",
    "COMET_START_ONLINE": "0",
    "NEPTUNE_MODE": "debug",
    "CLEARML_OFFLINE_MODE": "1",
    "DISABLE_MLFLOW_INTEGRATION": "TRUE",
}

_MORE_STEPS = "let it take 6 steps more than `warmup_steps` and `steps`"


class ScriptProgram(CommandLineProgram):
    has_worker = shows_what_fills_memory = True

    def card_settings(self, here: Machine) -> Values:
        """A script chooses its own devices. Its card is that of one device here, if our torch can use it."""
        with suppress(InputError):
            return {} if self.point.is_remote else {"device": automatic_device(here), "devices": 1}
        return {}

    @property
    def is_surveyed(self) -> bool:
        return self.point.has_auto_steps and not self.point.race_setup

    def launches(
        self, request: Request, env: dict[str, str], by_rank: dict[int, dict[str, str]], given: NodeResources
    ) -> dict[int, Launch]:
        asked = worker_reports.worker_request(request, given.scratch, given.profiler)
        asked.seed, asked.startup_timeout_s = self.point.ours("seed"), self.point.ours("startup_timeout")
        asked.switches = self.switches()
        asked.launched_at, asked.look_ahead_s = time.time(), self.point.ours("look_ahead")
        # What a fast-forwarded run saves is no trained model, so it must never reach the user's disk.
        asked.may_fast_forward = not self.point.ours("writes")
        for switch in self.offered_switches():
            if switch.coarsens_rounding and request.task == "twin":
                asked.switches.pop(switch.name, None)
        unasked = sorted(set(variables.THREAD_COUNTS) - self.point.threads.keys())
        if given.threads == host.cores():
            # The script and its launcher choose, as they do without us.
            env = {name: value for name, value in env.items() if name not in unasked}
        else:
            asked.shared_threads = unasked
        # The points of a round are loaded side by side, and torchrun's usual port serves only one.
        defaults = {"PYTHONHASHSEED": str(asked.seed % 2**32), "PET_MASTER_PORT": str(port_for_torch())}
        trackers = _NO_TRACKERS | {"MLFLOW_TRACKING_URI": f"sqlite:///{given.scratch}/mlflow.db"}
        env = defaults | env | trackers | {WORKER_REQUEST: msgspec.json.encode(asked).decode()}
        return super().launches(request, env, by_rank, given)

    def supervised(self, launches: dict[int, Launch], given: NodeResources, cap_mb: float | None) -> Ranks:
        point, has_tool = self.point, given.profiler not in (None, "torch")
        return AttachedRanks(
            launches, given.scratch, point.timeout_s, point.ours("startup_timeout"), cap_mb, has_tool
        )

    def collect(self, request: Request, outcome: Outcome) -> None:
        reports = outcome.workers
        if failed := worker_reports.failures(reports):
            outcome.failure = failed[0].failure
            return
        if not (reports and len(reports) == reports[0].ranks and all(each.is_whole for each in reports)):
            raise InputError(_why_it_ended(request, outcome.steps_taken))
        if request.task in (*SURVEYS, "race"):
            shared = min(len(each.steps) for each in reports)  # One rank may be stopped before the others.
            reports = [dataclasses.replace(each, steps=each.steps[:shared]) for each in reports]
            outcome.workers = outcome.workers if request.task == "race" else reports
        survey = _surveyed(reports) if request.task in SURVEYS else None
        if len({(each.warmup, len(each.steps)) for each in reports}) > 1:
            raise InputError("its ranks did not take the same steps")
        window = window_of(reports, survey or request.survey)
        samples, samples_of = count_samples(reports, window.kept, self.point.ours("samples_per_step"))
        outcome.ranks = worker_reports.rank_reports(reports, window, samples_of)
        outcome.ranks[0].survey = survey
        for stored, report in zip(outcome.ranks, reports, strict=True):
            stored.samples, stored.why_no_gpu = samples, report.why_no_gpu
            stored.warnings += _warnings(report, list(compress(report.timed, window.kept)))
            if survey and report.step_digest:
                self._complete_evidence(stored)
            elif request.task == "race" and not report.step_digest:
                why = "it ended by itself, and a race looks at the switches only after its last step"
                stored.evidence = dict.fromkeys(self.asked_switches(), Evidence("unverified", why))
            elif request.task == "timing":
                self._complete_evidence(stored)
                if report.step_digest and not any(each.has_counted_flops for each in reports):
                    stored.warnings.append(f"it ended before its FLOPs were counted; {_MORE_STEPS}")

    def _complete_evidence(self, stored: RankReport) -> None:
        own = [name for name, role in self.point.own_settings.items() if role == "switch"]
        if stored.step_digest:
            stored.evidence |= dict.fromkeys(own, Evidence("acted", "the script was given it"))
            return
        why = "the script ended with the timed window, and one more step would show what ran"
        stored.evidence = dict.fromkeys([*self.asked_switches(), *own], Evidence("unverified", why))
        stored.warnings.append(
            f"it ended with the timed window, so it has no evidence or FLOPs; {_MORE_STEPS}"
        )

    def offered_switches(self) -> tuple[BaseSwitch, ...]:
        return switches.of_scripts()

    def lines_to_keep(self, before: Point, device_type: str) -> list[str]:
        lines, now = super().lines_to_keep(before, device_type), self.switches()
        for switch in self.offered_switches():
            value = now.get(switch.name, switch.default)
            if value in (switch.default, before.ours(switch.name)) or not (
                edit := switch.edit(value, device_type)
            ):
                continue
            in_a_trainer = f"; in a Trainer's arguments, {edit.for_a_trainer}" if edit.for_a_trainer else ""
            lines += [f"# {edit.place}{in_a_trainer}", *edit.lines]
        return lines

    def rank_count(self, results: list[Result]) -> int:
        """A script's ranks are known only once it has run."""
        return max((len(result.ranks) for result in results), default=0) or 1


def _surveyed(reports: list[WorkerReport]) -> Survey:
    """Gives the survey, and leaves in the reports the steps that it takes as timed."""
    survey = survey_of(reports)
    for report in reports:
        report.warmup = survey.warmup
    return survey


def _why_it_ended(request: Request, taken: int) -> str:
    if not taken:
        return (
            "it ended, and no optimiser step was seen. stepbench times the updates of a "
            "PyTorch model, in a Python that runs without `-I` and keeps our PYTHONPATH; for any "
            "other program use `workload: command`"
        )
    asked = worker_reports.worker_request(request, Path(), None)
    needed = asked.warmup_steps + (FEWEST_STEPS if request.task in (*SURVEYS, "race") else asked.steps)
    return (
        f"it ended after {taken} {'steps' if taken > 1 else 'step'}, and {needed} "
        "are needed; let it train for longer, or lower `warmup_steps` and `steps`"
    )


def _warnings(report: WorkerReport, kept: list[Step]) -> list[str]:
    found = []
    # Evaluation is compiled when it first comes, which is no news.
    if any(step.graphs and not step.evaluation_s for step in kept):
        found.append("it compiled again after its warm-up, and that time counts")
    if report.gpus > 1:
        found.append(
            f"it uses {report.gpus} GPUs in one process, so it has no MFU, "
            "and its memory is that of the first"
        )
    if all(step.is_idle_too and step.spare_calls for step in kept):
        found.append(
            "its step time includes calls of its model without gradients; "
            "if they evaluate, call `eval()` first"
        )
    return found
