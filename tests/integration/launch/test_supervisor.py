import os
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from stepbench import records
from stepbench.processes import ranks
from stepbench.records import Machine, Result
from sweeps import TINY_BERT, plan_experiment, processes_here, run_job, shell


def run_script(script, **settings):
    return run_job(plan_experiment("command", settings=shell(script, **settings)))


def test_a_scripts_figure_is_the_harmonic_mean_after_the_warm_up():
    attempt = run_script("echo ips: 1; printf 'ips: 30\\rips: 60.\\n' >&2", warmup_steps=1)
    assert attempt.result.figures.samples_per_s == pytest.approx(40)
    assert records.load(attempt.folder / "result.json", Result) == attempt.result
    assert sorted(path.name for path in attempt.folder.iterdir()) == ["rank-0.log", "result.json"]


@pytest.mark.parametrize(
    ("script", "status", "reason"),
    [
        (
            "echo ips: 5; echo 'ValueError: bad shape'; echo bye; exit 3",
            "crashed",
            "status 3: ValueError: bad shape",
        ),
        ("echo nothing", "no_metric", "no match for `metric`"),
        ("echo ips: 0", "no_metric", "not a plain positive number"),
        ("echo ips: 1,234.5", "no_metric", "takes only '1'"),
        ("echo ips: 1.2e3", "no_metric", "takes only '1.2'"),
        ("echo ips: 1.2k", "no_metric", "takes only '1.2'"),
        ("kill -SEGV $$", "crashed", "Segmentation fault"),
        ("echo 'torch.OutOfMemoryError: HIP out of memory.'; exit 1", "oom", "HIP out of memory"),
        ("echo 'out of memory, halving the batch'; echo 'KeyError: x'; exit 1", "crashed", "KeyError: x"),
    ],
)
def test_a_failure_is_recorded_with_its_cause(script, status, reason):
    result = run_script(script).result
    assert (result.status, result.figures) == (status, None)
    assert reason in result.reason


@pytest.mark.parametrize("printed", ["1,234.5", "1.2e+03", "12,5"])
def test_the_tail_of_a_number_is_not_taken_for_the_number(printed):
    result = run_script(f"echo {printed} img/s", metric="([0-9.]+) img/s").result
    assert (result.status, "takes only" in result.reason) == ("no_metric", True)


def test_a_missing_program_is_named():
    result = run_job(plan_experiment("command", settings={"command": ["no-such"], "metric": "(.)"})).result
    assert (result.status, result.reason) == ("crashed", "cannot start no-such: No such file or directory")


def test_a_hang_ends_every_process_even_in_another_session():
    result = run_script("echo waiting; setsid sleep 600 & env -i sleep 600", timeout=0.5).result
    assert (result.status, result.log_lines) == ("timeout", [])
    assert not processes_here()


def test_a_run_killed_from_outside_is_tried_once_more():
    assert (
        run_script(
            "if [ -e once ]; then echo ips: 5; else touch once; kill -9 $$; fi", writes="."
        ).result.status
        == "ok"
    )
    assert run_script("echo >> tries; kill -9 $$", writes=".").result.status == "crashed"
    assert Path("tries").read_text() == "\n\n"


STOPPED_PEER = "  traceback : Signal 15 (SIGTERM) received by PID 7\n-----\nRoot Cause:\n"
KILLED_RANK = STOPPED_PEER + "  traceback : Signal 9 (SIGKILL) received by PID 8\n====="


@pytest.mark.parametrize(
    ("output", "tries", "reason"),
    [
        ("Fatal Python error: init_import_site\nKeyboardInterrupt", 2, "killed by Interrupt"),
        (KILLED_RANK, 2, "killed by Killed"),
        ("api.SignalException: Process 7 got signal: 15", 2, "killed by Terminated"),
        ("CalledProcessError: Command 'x' died with <Signals.SIGKILL: 9>.", 2, "killed by Killed"),
        (KILLED_RANK.replace("9 (SIGKILL)", "11 (SIGSEGV)"), 1, "killed by Segmentation fault"),
        (STOPPED_PEER + "  traceback : To enable traceback see\n=====", 1, "exit status 1"),
        ("KeyboardInterrupt\nValueError: bad shape", 1, "exit status 1"),
    ],
)
def test_a_signal_counts_where_a_launcher_reports_it_and_exits_with_1(output, tries, reason):
    Path("output").write_text(output)
    assert run_script("echo >> tries; cat output; exit 1", writes=".").result.reason.startswith(reason)
    assert Path("tries").read_text().count("\n") == tries


@pytest.mark.parametrize("script", ["kill -9 $$", "cat output; exit 1"])
def test_the_kernels_killer_means_out_of_memory(script, monkeypatch):
    Path("output").write_text(KILLED_RANK)
    monkeypatch.setattr(ranks, "_oom_kills", iter(range(9)).__next__)
    assert run_script(script).result.status == "oom"


def test_arguments_reach_the_program_as_text():
    argument = "$(touch run); `x` 'a' \"b\""
    script = "import sys; open('got', 'w').write(sys.argv[1]); print('ips: 1')"
    settings = {"command": [sys.executable, "-c", script, "{text}"], "metric": "ips: (.)", "text": argument}
    run_job(plan_experiment("command", settings=settings | {"writes": "."}))
    assert Path("got").read_text() == argument


def test_a_secret_reaches_the_run_and_not_the_record():
    attempt = run_script('echo "Error: $API_TOKEN refused"; exit 1', env={"API_TOKEN": "s3cr3t-value"})
    assert "s3cr3t-value" in (attempt.folder / "rank-0.log").read_text()
    assert "s3cr3t-value" not in (attempt.folder / "result.json").read_text()


@pytest.mark.parametrize(
    ("fault", "status", "reason", "in_the_log"),
    [
        ("exception", "crashed", "rank 1: KeyError: 'the planted fault'", "tasks.py"),
        ("memory", "oom", "rank 1: RuntimeError", "tasks.py"),
        ("segfault", "crashed", "rank 1: killed by Segmentation fault", "tasks.py"),
        ("nan", "diverged", "not finite from step", ""),
        ("hang", "timeout", "still running after 40 s", "most recent call"),
    ],
)
@pytest.mark.slow
def test_a_fault_on_one_rank_ends_all_ranks(fault, status, reason, in_the_log):
    settings = {"devices": 2, "steps": 3, "warmup_steps": 1, "timeout": 40, "env": {"FAULT": fault}}
    result = run_job(plan_experiment(settings=settings), task="tasks:Faulty").result
    assert (result.status, result.figures) == (status, None)
    assert reason in result.reason
    assert in_the_log in "\n".join(result.log_lines)
    assert not processes_here()


@pytest.mark.slow
def test_variables_left_in_the_shell_do_not_change_the_run(monkeypatch):
    for name, value in {
        "ACCELERATE_MIXED_PRECISION": "bf16",
        "WORLD_SIZE": "4",
        "RANK": "3",
        "PMI_SIZE": "2",
    }.items():
        monkeypatch.setenv(name, value)
    result = run_job(plan_experiment(settings=TINY_BERT | {"timeout": 100})).result
    assert result.status == "ok"
    assert "bf16" not in result.in_effect["precision"].seen


def test_more_ranks_than_gpus_is_unsupported():
    plan = plan_experiment(
        machine=Machine("CPU", 1, ["H100"], "nvidia"), settings={"device": "cuda", "devices": 8}
    )
    result = run_job(plan).result
    assert (result.status, result.reason) == ("unsupported", "needs 8 GPUs, and 1 can be seen")


def test_no_rank_lives_to_see_another_killed():
    """It would report the lost connection, and a time-out would then pass for its crash."""
    os.mkfifo("line")
    scripts = ["cat line; touch saw-it; sleep 60", "exec sleep 60 > line"]
    launches = {
        rank: ranks.Launch(["sh", "-c", script], dict(os.environ), Path.cwd(), Path(f"{rank}.log"))
        for rank, script in enumerate(scripts)
    }

    def start_one_that_is_slow_to_die(launch, mark):
        process = ranks.spawn(launch, mark)
        return SimpleNamespace(pid=process.pid, wait=lambda: (process.wait(), time.sleep(0.2))[0])

    with ranks.Ranks(launches, timeout_s=0.5) as running:
        running.start(start_one_that_is_slow_to_die)
    assert running.ending.timed_out and not Path("saw-it").exists()


def test_the_port_where_ranks_meet_goes_to_no_other_socket():
    ports = [ranks.port_for_torch() for _ in range(500)]
    assert len(set(ports)) == len(ports)
    assert torch.distributed.TCPStore("127.0.0.1", ports[0], is_master=True).port == ports[0]
