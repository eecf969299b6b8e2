import os
from pathlib import Path

import psutil
import pytest

from stepbench.analysis.stored_results import StoredResults
from stepbench.launch import forks
from stepbench.launch.launcher import Launcher
from stepbench.measure.runner import Runner
from stepbench.store import Store
from sweeps import plan_planted, processes_here


def servers():
    return {each.pid for each in processes_here() if "stepbench.rank" in each.cmdline()}


@pytest.mark.slow
def test_jobs_share_a_server_until_it_is_old_or_dead_and_none_outlives_the_sweep():
    plan = plan_planted({"a": {}}, {"steps": 2, "sleep_ms": 20}, repeats=4)
    jobs = iter(plan.jobs.values())

    def run(fork_server_pool):
        with Launcher(plan.machine, list(plan.points.values()), fork_server_pool) as site:
            result = Runner(StoredResults.read(plan, Store()), site).run(next(jobs)).result
        # On a busy machine, one late wake-up, of the rank or of its guard, is 5% of so short a window.
        by_chance = ("waiting for data", "the guard on files worked")
        warnings = [text for text in result.warnings if not any(words in text for words in by_chance)]
        assert (result.status, warnings) == ("ok", [])
        (server,) = servers()
        return server

    with forks.fork_server_pool() as fork_server_pool:
        first = run(fork_server_pool)
        assert run(fork_server_pool) == first
        os.utime(next(Path(fork_server_pool.folder).glob("*.socket")), (0, 0))
        second = run(fork_server_pool)
        assert second != first
        psutil.Process(second).kill()
        assert run(fork_server_pool) != second
    assert not servers()
