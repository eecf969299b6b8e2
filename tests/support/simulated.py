"""Takes a comparison through its rounds on made-up throughputs, with no process and no file."""

import math
from pathlib import Path

from stepbench.analysis.judgement import judge
from stepbench.analysis.stored_results import StoredResults
from stepbench.measure.rounds import next_round
from stepbench.records import Figures, Printed, Result
from stepbench.store import Attempt, Store
from sweeps import plan_config, untuned_shell

TIME = "2026-01-01T10:00:00.000+00:00"


@untuned_shell()
def plan_points(count, **effort):
    """Their labels are 0, 1, and so on, and 0 is the baseline."""
    variants = {str(number): {"n": number} for number in range(count)}
    experiment = {"workload": "fake", "variants": variants, "turns": False}
    return plan_config({"experiments": {"e": experiment}} | effort)


class Simulation:
    def __init__(self, plan, earlier=None):
        self.progress, self.order = StoredResults(plan, Store(), dict(plan.jobs)), []
        for job, attempt in earlier.progress.attempts.items() if earlier else ():
            self.progress.add(earlier.progress.jobs[job], attempt)

    def run(self, log_rate, run_s=1.0, **fields):
        """`log_rate` takes a point's number and the number of runs so far. None stands for a crash."""
        return self.run_rows(lambda row, runs: log_rate(int(row.label), runs), run_s, **fields)

    def run_rows(self, log_rate, run_s=1.0, figures=lambda row: {}, **fields):
        plan = self.progress.plan
        while round_plans := next_round(self.progress, plan.comparisons[0]):
            for round_plan in round_plans:
                self.order.append(
                    [int(row.label) if row.label.isdecimal() else row.label for row, _ in round_plan.runs]
                )
                for row, job in round_plan.runs:
                    found = log_rate(row, len(self.progress.attempts))
                    result = Result(
                        **dict(
                            run_id=job.id, kind=job.kind, workload=row.point.workload, reason="", host="a"
                        ),
                        **dict(
                            started=TIME,
                            finished=f"{TIME} {len(self.order):06}",
                            asked={},
                            settings={"timeout": 10**9},
                            in_effect={},
                        ),
                        **dict(hardware=plan.machine, software={}, inherited_env={}, command=[]),
                        status="crashed" if found is None else "ok",
                        figures=None if found is None else Figures(100 * math.exp(found), **figures(row)),
                        printed=Printed(),
                        round=round_plan.round,
                        spent_s=run_s,
                        **fields,
                    )
                    self.progress.add(job, Attempt(Path(job.id), result))
        self.findings = judge(self.progress)[0]
        return self.findings.rows
