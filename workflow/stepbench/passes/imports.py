"""Someone else's log and profiles become a stored result."""

from collections.abc import Callable

from stepbench.errors import InputError
from stepbench.passes.base import Pass
from stepbench.programs.base import Outcome
from stepbench.readers import imports
from stepbench.records import Failure, Job, Plan, Point, Result
from stepbench.store import Attempt


class Importing(Pass):
    kind, rule = "import", "parse"
    is_run = True

    def title(self, job: Job) -> str:
        return "import"

    def is_current(self, attempt: Attempt, point: Point) -> bool:
        """Keeps only a success, since installing the tool that opens the file may cure a failure."""
        return attempt.result.status == "ok"

    def without_ranks(self, job: Job, plan: Plan, stored: Callable[[Job], Result | None]) -> Outcome:
        source = plan.points[job.point].source
        assert source
        try:
            log, profiles, figures = imports.read(source, plan)
        except InputError as error:
            return Outcome(Failure("crashed", str(error)))
        return Outcome(figures=figures, profiles=profiles, log=log)
