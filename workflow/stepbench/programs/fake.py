"""A program for tests, which starts no process and takes no time. Its steps are timed by a fake clock."""

import math
import random
from pathlib import Path
from typing import Literal

from pydantic import ConfigDict

from stepbench.programs import worker_reports
from stepbench.programs.base import Loaded, Outcome, Program
from stepbench.records import Failure, Request, Status
from stepbench.settings.base import Count, CountOrZero, NonNegative, Positive, Role, Switch, setting
from stepbench.settings.spec import Spec, TaskSettings, spec
from stepbench.worker.protocol import Footprint, Step, WorkerReport


class Settings(TaskSettings):
    """Any further setting is a switch whose value multiplies the step time."""

    model_config = ConfigDict(extra="allow")

    warmup_steps: CountOrZero = setting("work", 2)
    steps: Count | Literal["auto"] = setting("work", 10)
    step_ms: Positive = Switch(100)
    noise: NonNegative = Switch(0, "the standard deviation of the log of a run's step time")
    startup_s: NonNegative = Switch(0)
    status: Status = Switch("ok")


@spec.register(Settings)
class FakeSpec(Spec):
    base = Settings

    def role(self, name: str) -> Role:
        return "switch" if name in self.settings.model_extra else super().role(name)


class FakeProgram(Program):
    has_worker = True

    @classmethod
    def load(cls, workload: str, folder: Path) -> Loaded:
        return Loaded(workload, Settings)

    def base_settings(self) -> type[TaskSettings]:
        return Settings

    def simulate(self, request: Request) -> Outcome:
        settings = Settings.model_validate(self.point.settings)
        if settings.status != "ok":
            return Outcome(Failure(settings.status, "its settings say so"), spent_s=settings.startup_s)
        # The same job always meets the same noise, so a sweep that is resumed ends as an undisturbed one.
        noise = math.exp(random.Random(request.job.id).gauss(0, settings.noise))
        step_ms = settings.step_ms * math.prod(map(float, (settings.model_extra or {}).values())) * noise
        asked = worker_reports.worker_request(request, Path(), None)
        steps = [Step(step_ms, samples=1) for _ in range(asked.warmup_steps + asked.steps)]
        report = WorkerReport(
            device="cpu", warmup=asked.warmup_steps, steps=steps, footprint=Footprint(1, 0, False)
        )
        spent_s = settings.startup_s + len(steps) * step_ms / 1000
        return Outcome(ranks=worker_reports.rank_reports([report]), spent_s=spent_s)
