"""The hooks are put around the launchers' own parsers, and so meet what those really make of a command."""

from pathlib import Path

import pytest
from accelerate.commands import launch as accelerate
from accelerate.utils import launch as prepare
from torch.distributed import run as torchrun

from stepbench.worker.attach.launchers import LauncherHooks
from stepbench.worker.placement import Placement


class Refused(Exception):
    pass


class Raising(Placement):
    def refuse(self, why):
        raise Refused(why)


SECOND_OF_TWO = Raising(node=1, nodes=2, host="first", port=7)


@pytest.fixture(autouse=True)
def on_the_second_node(monkeypatch):
    for name, value in (SECOND_OF_TWO.variables() | {"OMP_NUM_THREADS": "1"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(accelerate, "default_config_file", "default.yaml")


def config_of(line, monkeypatch, placement=SECOND_OF_TWO):
    seen = []
    hooked = LauncherHooks(placement).around_torchrun(lambda config, *_, **named: seen.append(config))
    monkeypatch.setattr("torch.distributed.launcher.api.launch_agent", hooked)
    monkeypatch.setattr("torch.multiprocessing._set_thread_name", lambda name: None)
    torchrun.run(torchrun.parse_args(line.split()))
    return seen[0]


def arguments_of(line):
    return accelerate._validate_launch_command(accelerate.launch_command_parser().parse_args(line.split()))[0]


@pytest.mark.parametrize(
    "options",
    [
        "",
        "--nnodes 1:4",
        "--nnodes 2 --rdzv_id 31337 --rdzv_backend c10d --rdzv_endpoint old:29500",
        "--nnodes 2 --node_rank 0 --master_addr old --master_port 1",
    ],
)
def test_torchrun_meets_the_other_nodes_whatever_address_it_was_given(options, monkeypatch):
    found = config_of(f"{options} --nproc-per-node 3 a.py", monkeypatch)
    assert (found.min_nodes, found.max_nodes, found.nproc_per_node) == (2, 2, 3)
    assert (found.rdzv_backend, found.rdzv_endpoint, found.rdzv_configs["rank"]) == ("static", "first:7", 1)


@pytest.mark.parametrize(
    ("options", "placement", "message"),
    [
        ("--standalone", SECOND_OF_TWO, "`--standalone` is for 1 node, and `nodes` is 2"),
        ("--nnodes 1", SECOND_OF_TWO, "`--nnodes` is for 1 node"),
        ("--nnodes 3:4", SECOND_OF_TWO, "`--nnodes` is for 3 nodes"),
        ("--nnodes 2", Raising(), "is for 2 nodes, and `nodes` is 1"),
        ("", Raising(nodes=2, step_nodes=1), "`srun` that starts its training is for 1 node"),
    ],
)
def test_torchrun_for_another_number_of_nodes_is_refused(options, placement, message, monkeypatch):
    with pytest.raises(Refused, match=message):
        config_of(f"{options} a.py", monkeypatch, placement)


ONE_NODES_CONFIG = """
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 1
num_processes: 4
machine_rank: 0
use_cpu: false
"""


@pytest.mark.parametrize(
    "options",
    [
        "--multi_gpu --num_processes 4",
        "--multi_gpu --num_processes 8 --num_machines 2 --machine_rank 0 --main_process_ip old",
        "--config_file one.yaml",
    ],
)
def test_accelerate_starts_on_each_node_what_it_would_start_on_one(options):
    Path("one.yaml").write_text(ONE_NODES_CONFIG)
    hooked = LauncherHooks(SECOND_OF_TWO).around_accelerate(prepare.prepare_multi_gpu_env)
    hooked(found := arguments_of(f"{options} a.py"))
    assert (found.nnodes, found.nproc_per_node, found.node_rank) == ("2", "4", 1)


def test_accelerate_is_kept_from_starting_deepspeed_over_ssh():
    hooked = LauncherHooks(SECOND_OF_TWO).around_accelerate(prepare.prepare_deepspeed_cmd_env)
    found = arguments_of("--use_deepspeed --num_processes 8 --num_machines 2 a.py")
    found.deepspeed_fields_from_accelerate_config = ""
    command, _ = hooked(found)
    assert (command, found.nproc_per_node) == (None, "4")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--num_machines 1", "is for 1 node"),
        ("--num_machines 3", "is for 3 nodes"),
        ("--mpirun_hostfile hosts", "outside the guard"),
    ],
)
def test_accelerate_for_another_number_of_nodes_or_with_mpirun_is_refused(options, message):
    hooks = LauncherHooks(SECOND_OF_TWO)
    with pytest.raises(Refused, match=message):
        hooks.around_accelerates_simple_launcher(prepare.prepare_simple_launcher_cmd_env)(
            arguments_of(f"--cpu {options} a.py")
        )


def test_lightning_gets_the_nodes_and_only_its_first_trainer_is_checked():
    given = []
    init = LauncherHooks(SECOND_OF_TWO).around_lightning(lambda **options: given.append(options["num_nodes"]))
    init()
    init(num_nodes=1)
    assert given == [2, 1]
    with pytest.raises(Refused, match="`num_nodes` is for 1 node, and `nodes` is 2"):
        LauncherHooks(SECOND_OF_TWO).around_lightning(print)(num_nodes=1)
