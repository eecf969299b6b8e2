import os
from pathlib import Path

import psutil
import pytest

from stepbench.analysis.progress import Progress
from stepbench.launch import forks
from stepbench.launch.site import Site
from stepbench.measure.runner import Runner
from stepbench.store import Store
from sweeps import plan_planted, processes_here


def servers():
    return {each.pid for each in processes_here() if "stepbench.rank" in each.cmdline()}


@pytest.mark.slow
def test_jobs_share_a_server_until_it_is_old_or_dead_and_none_outlives_the_sweep():
    plan = plan_planted({"a": {}}, {"steps": 2, "sleep_ms": 20}, repeats=4)
    jobs = iter(plan.jobs.values())

    def run(nursery):
        with Site(plan.machine, list(plan.points.values()), nursery) as site:
            result = Runner(Progress.read(plan, Store()), site).run(next(jobs)).result
        # On a busy machine, one late wake-up is 5% of so short a window.
        warnings = [text for text in result.warnings if "waiting for data" not in text]
        assert (result.status, warnings) == ("ok", [])
        (server,) = servers()
        return server

    with forks.nursery() as nursery:
        first = run(nursery)
        assert run(nursery) == first
        os.utime(next(Path(nursery.folder).glob("*.socket")), (0, 0))
        second = run(nursery)
        assert second != first
        psutil.Process(second).kill()
        assert run(nursery) != second
    assert not servers()
