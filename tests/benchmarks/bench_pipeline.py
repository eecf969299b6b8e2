"""What the pipeline itself costs."""

import subprocess
import sys
import time
from pathlib import Path

import psutil
import torch

import engines
from measuring import alternate, cost, ratio, seconds_of
from stepbench import backends
from stepbench.analysis.stored_results import StoredResults
from stepbench.hardware.machine import probe
from stepbench.launch.launcher import Launcher
from stepbench.measure.runner import Runner
from stepbench.store import Store
from sweeps import (
    plan_experiment,
    shell,
    snakemake,
    snakemake_command,
    stepbench,
    table,
    wait_until,
    write_config,
)

BARE_SCRIPT = """
import torch
from stepbench.workloads.bert.model import Bert
from stepbench.workloads.bert.settings import SIZES
model = Bert(SIZES["tiny"], 30528)
optimizer = torch.optim.AdamW(model.parameters())
tokens, slots = torch.randint(30528, (8, 128)), torch.arange(160)
model(tokens, tokens % 2, slots, slots, tokens[:, 0] % 2).backward()
optimizer.step()
"""


def bench_loop_overhead():
    """On the smallest model, where the harness weighs most."""
    trainer = engines.trainer("bert", model="tiny", batch=8)
    model, optimizer, batches = trainer.model, trainer.optimizer, trainer.workload.batches()

    def bare_step():
        model(**next(batches)).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    ours, bare = alternate(lambda: engines.timed(trainer, 1).window_s, lambda: seconds_of(bare_step), 200)
    yield f"step time is {ratio(ours, bare)} a bare loop's {1000 * bare.mean():.0f} ms (target: 1.02x)"


def bench_fixed_cost():
    settings = {"model": "tiny", "warmup_steps": 0, "steps": 1, "device": "cpu"}
    plan = plan_experiment(machine=probe(), settings=settings, repeats=9)
    jobs, script = iter(plan.jobs.values()), [sys.executable, "-c", BARE_SCRIPT]
    with Launcher(plan.machine, list(plan.points.values())) as site:
        runner = Runner(StoredResults.read(plan, Store()), site)
        ours, bare = alternate(
            lambda: seconds_of(lambda: runner.run(next(jobs))), lambda: cost(script, False).seconds, 8
        )
    yield f"a run of one step takes {ours.mean():.2f} s, and a bare script {bare.mean():.2f} s"


def bench_scheduler_cpu():
    script = "echo >> count; if [ $(wc -l < count) = 150 ]; then touch timing; sleep 12; fi; echo ips: {n}"
    settings = shell(script, writes=".")
    experiment = {"workload": "command", "settings": settings, "matrix": {"n": list(range(1, 301))}}
    write_config({"repeats": 1, "experiments": {"e": experiment}})
    sweep = psutil.Popen(snakemake_command(), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    wait_until(Path("timing").exists, 600)
    sweep.cpu_percent()
    time.sleep(10)
    yield f"{sweep.cpu_percent():.1f}% of a core, {sweep.num_threads()} threads, in run 150 (target: 1%)"
    sweep.kill()
    sweep.wait()


def bench_dry_run():
    experiment = {
        "workload": "bert",
        "settings": {"data": "sample"},
        "matrix": {"batch": list(range(1, 201))},
    }
    write_config({"repeats": 5, "experiments": {"e": experiment}})
    yield f"{cost(snakemake_command('-n'), False).seconds:.1f} s for 1,000 runs (target: 5 s)"


def bench_bert_base_switches():
    emulated = not probe().gpus and backends.of_device(torch, engines.CPU).emulates("bf16")
    size = {"batch": 1, "seq_len": 32} if emulated else {"batch": 64 if probe().gpus else 8}
    experiment = {
        "workload": "bert",
        "settings": {"model": "base", "warmup_steps": 1, "steps": 3, **size},
        "ladder": [{"fused_optimizer": True}, {"precision": "bf16"}],
    }
    write_config({"experiments": {"e": experiment}})
    assert snakemake().returncode == 0
    for row in table("summary")[1:]:
        gain = "{:.3f}x ({:.3f} to {:.3f})".format(
            *(float(row[f"speedup{end}"]) for end in ("", "_low", "_high"))
        )
        yield f"{row['point']} at {size}: {gain}, {row['verdict']}. {row['notes']}"


def bench_limits():
    digits = list(range(10))
    aliases = "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(9))
    bert = {"workload": "bert", "matrix": dict.fromkeys(("seed", "steps", "batch", "lr"), digits[1:])}
    configs = {
        "an alias bomb": f"a0: &a0 [x]\n{aliases}",
        "a billion points": {"experiments": {"e": bert | {"matrix": {f"k{n}": digits for n in range(9)}}}},
        "a million runs": {"repeats": 10, "experiments": {f"e{n}": bert for n in range(16)}},
        "100 MB": "# " + "x" * 10**8,
        "deep nesting": "a: " + "[" * 10**5,
    }
    for name, config in configs.items():
        write_config(config)
        for command in ("plan", "run"):
            started, done = time.perf_counter(), stepbench(command, "sweep.yaml")
            assert done.returncode and "sweep.yaml: " in done.stdout, done.stdout
            yield f"`{command}` refuses {name} in {time.perf_counter() - started:.2f} s (target: 2 s)"
