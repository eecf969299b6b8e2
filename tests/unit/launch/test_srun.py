"""The expected variables are those that srun's manual gives for a block distribution."""

import pytest

from stepbench.errors import InputError
from stepbench.processes import srun
from stepbench.worker.placement import PLACEMENT, Placement

SECOND_OF_TWO = Placement(node=1, nodes=2, host="first", port=7)


def tasks(line, here=SECOND_OF_TWO, **env):
    return srun.environments(srun.parse(line.split()), here, env)


@pytest.mark.parametrize(
    "line",
    [
        "--ntasks-per-node 2 python a.py -n 9",
        "-N2 -n4 -lu python a.py -n 9",
        "--nodes=2 --tasks-per-node=2 -K --exclusive --cpu_bind=none -o out-%j -- python a.py -n 9",
        "--kill-on-bad-exit=1 --export=ALL -n 4 python a.py -n 9",
    ],
)
def test_a_node_starts_its_own_share_of_the_tasks(line):
    assert srun.parse(line.split()).command == ["python", "a.py", "-n", "9"]
    names = ["SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID", "SLURM_NTASKS", "SLURM_NNODES", "MASTER_ADDR"]
    assert [[env[name] for name in names] for env in tasks(line, MASTER_ADDR="of another job")] == [
        ["2", "0", "1", "4", "2", "first"],
        ["3", "1", "1", "4", "2", "first"],
    ]


def test_without_options_it_starts_as_many_as_the_job_has():
    assert len(tasks("python a.py", Placement(nodes=2, tasks_per_node=3))) == 3


@pytest.mark.parametrize(
    ("line", "env", "expected"),
    [
        ("-n4 --gpus-per-task=2 a", {"CUDA_VISIBLE_DEVICES": "4,5,6,7"}, ["4,5", "6,7"]),
        ("-n4 a", {"CUDA_VISIBLE_DEVICES": "4,5,6,7", "SLURM_GPUS_PER_TASK": "1"}, ["4", "5"]),
        ("-n4 --gres=gpu:a100:2 a", {"CUDA_VISIBLE_DEVICES": "4,5,6,7"}, ["4,5", "4,5"]),
        ("-n4 a", {"CUDA_VISIBLE_DEVICES": "4,5"}, ["4,5", "4,5"]),
    ],
)
def test_a_task_sees_the_gpus_that_it_asked_for(line, env, expected):
    assert [each["CUDA_VISIBLE_DEVICES"] for each in tasks(line, **env)] == expected


def test_on_rocm_the_other_lists_count_within_the_first():
    second = tasks("-n4 --gpus-per-task=1 a", ROCR_VISIBLE_DEVICES="2,3", CUDA_VISIBLE_DEVICES="0,1")[1]
    assert (second["ROCR_VISIBLE_DEVICES"], second["CUDA_VISIBLE_DEVICES"]) == ("3", "0")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--container-image=x python a.py", "cannot follow `--container-image`"),
        ("--mpi=pmix python a.py", "cannot follow `--mpi`"),
        ("--export=NONE python a.py", "cannot follow `--export`"),
        ("-N3 python a.py", "is for 3 nodes, and `nodes` is 2"),
        ("-n3 python a.py", "divided evenly"),
        ("-n many python a.py", "needs a number"),
        ("-n4 --gpus-per-task=2 python a.py", "needs 4 GPUs on each node, and the job has 2"),
        ("-N2", "names no program"),
    ],
)
def test_what_it_cannot_do_is_refused(line, message):
    with pytest.raises(InputError, match=message):
        tasks(line, CUDA_VISIBLE_DEVICES="0,1")


def test_it_never_runs_on_a_login_node():
    with pytest.raises(InputError, match="salloc"):
        tasks("python a.py", Placement(is_compute_node=False))


def test_a_step_for_one_node_is_marked_so_that_it_cannot_train(monkeypatch):
    (env,) = tasks("-N1 -n1 python a.py")
    monkeypatch.setenv(PLACEMENT, env[PLACEMENT])
    assert Placement.from_environment().step_nodes == 1


def test_an_option_that_does_not_act_gets_a_note():
    def notes(line):
        return srun.notes(srun.parse(line.split()), SECOND_OF_TWO)

    assert "`--cpu-bind`, `--cpus-per-task` did not act" in notes("-c8 --cpu-bind=cores a")[0]
    assert not notes("-l --ntasks-per-node=2 a")
    assert not notes("-N1 -n1 -w first hostname --ip-address")
