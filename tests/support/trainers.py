# ruff: noqa: E501
"""Made-up logs in the formats of today's trainers.

Each function takes a list of `Step`s. A step takes 2 s, after a first one of a minute, and has 64 samples of
128 tokens. An evaluation of 100 s follows some.
"""

import json
from datetime import datetime, timedelta
from typing import NamedTuple

STEP_S, FIRST_S, EVALUATION_S, BATCH, LENGTH = 2, 60, 100, 64, 128
TOKENS = BATCH * LENGTH


class Step(NamedTuple):
    number: int
    own_s: float
    trained_s: float
    wall_s: float
    is_evaluated: bool
    follows_evaluation: bool

    @property
    def loss(self):
        return round(9 - self.number / 1000, 4)

    def stamp(self, mark=".", later_s=0):
        return f"{datetime(2026, 1, 1) + timedelta(seconds=self.wall_s + later_s):%Y-%m-%d %H:%M:%S}{mark}000"


def steps(count=40, every=15):
    trained_s = wall_s = 0
    for number in range(1, count + 1):
        own_s, follows = STEP_S if number > 1 else FIRST_S, number > 1 and (number - 1) % every == 0
        trained_s, wall_s = trained_s + own_s, wall_s + own_s + EVALUATION_S * follows
        yield Step(number, own_s, trained_s, wall_s, number % every == 0, follows)


def bar(done, total, elapsed_s):
    minutes, seconds = divmod(int(elapsed_s), 60)
    return f"{100 * done // total:3}%|###  | {done}/{total} [{minutes:02}:{seconds:02}<09:59,  9.99s/it"


def megatron(taken):
    yield f"  seq_length ...................................... {LENGTH}"
    for step in taken:
        # Its timer runs on after the first iteration.
        printed_s = step.trained_s / 2 if step.number == 2 else step.own_s
        yield (
            f" [{step.stamp()}] iteration {step.number:8}/     999 | consumed samples: {BATCH * step.number:12} "
            f"| elapsed time per iteration (ms): {1000 * printed_s:.1f} | learning rate: 1.000000E-04 | "
            f"global batch size: {BATCH:5} | lm loss: {step.loss:.6E} | number of nan iterations:   0 |"
        )
        if step.is_evaluated:
            yield f" validation loss at iteration {step.number} | lm loss value: 6.4E+00 | "


def torchtitan(taken):
    yield f"Trainer is initialized with local batch size 8, global batch size {BATCH}, sequence length {LENGTH}, ."
    for step in taken:
        line = (
            f"step: {step.number:2}  loss: {step.loss:8.5f}  memory: 16.86GiB(90.19%)  tps: 1,125  mfu: 4.21%"
        )
        yield f"[titan] {step.stamp(',')} - root - INFO - {line}"
        if step.is_evaluated:
            yield f"[titan] {step.stamp(',', 99)} - root - INFO - validate {line}"


def hf_trainer(taken):
    yield f"Loading checkpoint shards: {bar(1, 3, 400)}]\rLoading checkpoint shards: {bar(3, 3, 900)}]"
    yield f"  Total train batch size (w. parallel, distributed & accumulation) = {BATCH}"
    yield bar(0, total := len(taken), 0) + "]"
    for step in taken:
        yield bar(step.number, total, step.wall_s) + "]"
        yield f"{{'loss': '{step.loss}', 'grad_norm': '1.5', 'learning_rate': '0.0001', 'epoch': '0.1'}}"
        if step.is_evaluated:
            yield from (bar(done, 10, 10 * done) + "]" for done in range(11))
            yield (
                f"{{'eval_loss': {step.loss}, 'eval_runtime': 100.0, 'eval_samples_per_second': 50.0, "
                "'eval_steps_per_second': 0.1, 'epoch': 0.1}"
            )
            yield bar(step.number, total, step.wall_s + EVALUATION_S) + "]"
    rate = total / step.wall_s
    yield (
        f"{{'train_runtime': {step.wall_s}, 'train_samples_per_second': {BATCH * rate:.3f}, "
        f"'train_steps_per_second': {rate:.3f}, 'train_loss': 8.9, 'epoch': 1.0}}"
    )


def lightning(taken):
    began_s, epoch, done = 0, 0, 0
    for step in taken:
        if step.follows_evaluation:
            began_s, epoch, done = step.wall_s - step.own_s, epoch + 1, 0
            yield f"Epoch {epoch}: {bar(0, 15, 0)}]"
        done += 1
        yield f"Epoch {epoch}: {bar(done, 15, step.wall_s - began_s)}, v_num=0, train_loss={step.loss}]"
        if step.is_evaluated:
            yield from (f"Validation DataLoader 0: {bar(n, 2, 50 * n)}]" for n in range(3))


def nemo(taken):
    for step in taken:
        yield (
            f"DLL {step.stamp()} - {step.number - 1} reduced_train_loss : {step.loss}  global_step : "
            f"{step.number - 1}.0  consumed_samples : {BATCH * step.number}.0  train_step_timing in s : 9.9 "
        )


def nemo_2(taken):
    for step in taken:
        window = [each.own_s for each in taken[max(0, step.number - 5) : step.number]]
        yield (
            f"Training epoch 0, iteration {step.number - 1}/999 | lr: 3e-05 | global_batch_size: {BATCH} | "
            f"global_step: {step.number - 1} | reduced_train_loss: {step.loss} | "
            f"train_step_timing in s: {sum(window) / len(window):.4g} | consumed_samples: {BATCH * step.number}"
        )


def deepspeed(taken):
    yield f"[2026-01-01 00:00:00,000] [INFO] [config.py:964:print]   train_batch_size ............. {BATCH}"
    for step in taken:
        yield (
            f"[{step.stamp(',')}] [INFO] [timer.py:199:stop] epoch=0/micro_step={4 * step.number}/global_step="
            f"{step.number}, RunningAvgSamplesPerSec=300.5, CurrSamplesPerSec=301.5, MemAllocated=3.96GB"
        )


def nanogpt(taken):
    yield f"tokens per iteration will be: {TOKENS:,}"
    for step in taken:
        if step.follows_evaluation:
            yield f"step {step.number}: train loss 4.5155, val loss 4.5217"
        time_ms = 1000 * (step.own_s + EVALUATION_S * step.follows_evaluation)
        yield f"iter {step.number}: loss {step.loss}, time {time_ms:.2f}ms, mfu -100.00%"


def build_nanogpt(taken):
    for step in taken:
        if step.follows_evaluation:
            yield f"validation loss: {step.loss}"
        time_s = step.own_s + EVALUATION_S * step.follows_evaluation
        yield f"step {step.number:4} | loss: {step.loss} | lr 6.0e-04 | norm: 1.8 | dt: {1000 * time_s:.2f}ms | tok/sec: {TOKENS / time_s:.2f}"


def modded_nanogpt(taken):
    yield 'print0(f"step:{step+1}/{n} train_time:{approx_time:.0f}ms step_avg:{approx_time/timed_steps:.2f}ms")'
    yield "step:0/999 val_loss:10.8 train_time:0ms step_avg:nanms"
    for step in taken:
        time_ms = 1000 * (step.trained_s if step.number <= 10 else STEP_S * (step.number - 10))
        yield f"step:{step.number}/999 train_time:{time_ms}ms step_avg:nanms"
        if step.is_evaluated:
            yield f"step:{step.number}/999 val_loss:{step.loss} train_time:{time_ms + 30}ms step_avg:1.0ms"


def nanochat(taken):
    yield f"Total batch size {TOKENS:,} => gradient accumulation steps: 4"
    for step in taken:
        yield (
            f"step {step.number:05}/00999 (1.06%) | loss: {step.loss:.6f} | lrm: 1.00 | dt: "
            f"{1000 * step.own_s:.2f}ms | tok/sec: {int(TOKENS / 4 / step.own_s):,} | mfu: 47.74 | total time: 1m"
        )


def llm_c(taken):
    yield f"batch_size B=8 * seq_len T={LENGTH} * num_processes=8 and total_batch_size={TOKENS}"
    for step in taken:
        yield (
            f"step {step.number:4}/999 | loss {step.loss:.6f} (+nanz)| norm 22.1414 (-1.21z)| lr 8.57e-07 | "
            f"{1000 * step.own_s:.2f} ms | -100.0% bf16 MFU | {TOKENS / step.own_s:.0f} tok/s"
        )


def timm(taken):
    epoch, times = 0, []
    for step in taken:
        if step.follows_evaluation:
            epoch, times = epoch + 1, []
        times.append(step.own_s if times else FIRST_S)
        mean_s = sum(times) / len(times)
        line = (
            f": {epoch} [{len(times) - 1:4}/15 ( 50%)]  Loss: {step.loss} (8.9)  Time: {times[-1]:.3f}s, "
            f"{BATCH / times[-1]:7.2f}/s  ({mean_s:.3f}s, {BATCH / mean_s:7.2f}/s)  LR: 1.000e-04  Data: 0.1 (0.2)"
        )
        yield f"Train{line}"
        if step.is_evaluated:
            yield f"Test{line}"


def mllog(taken):
    def event(key, time_s, value=None, **about):
        entry = {"time_ms": 10**12 + 1000 * time_s, "key": key, "value": value, "metadata": about}
        return f":::MLLOG {json.dumps(entry)}"

    yield from (event("global_batch_size", 0, BATCH), event("max_sequence_length", 0, LENGTH))
    yield event("run_start", 0)
    for step in taken:
        if step.number % 5 == 1:
            yield event("block_start", step.wall_s - step.own_s, samples_count=BATCH * (step.number - 1))
        if step.number % 5 == 0:
            yield event("block_stop", step.wall_s, samples_count=BATCH * step.number)
        if step.is_evaluated:
            yield from (event("eval_start", step.wall_s), event("eval_stop", step.wall_s + EVALUATION_S))
    yield event("overall_throughput", step.wall_s, round(BATCH * step.number / step.wall_s, 2))


def dllogger(taken):
    for step in taken:
        yield (
            f"DLL {step.stamp()} - Epoch: 0 Iteration: {step.number}  train.loss : {step.loss}  "
            f"train.total_ips : {BATCH / step.own_s:.2f} img/s"
        )
        if step.is_evaluated:
            yield f"DLL {step.stamp('.', 50)} - Epoch: 0 Validation Iteration: 1  val.total_ips : 999.00 img/s"
    yield f"DLL {step.stamp()} - Summary: train.loss : 6.67479  train.total_ips : 31.00 img/s"


def dllogger_bert(taken):
    for step in taken:
        at = step._replace(wall_s=step.trained_s).stamp()
        yield f"DLL {at} - Training Epoch: 0 Training Iteration: {step.number}  average_loss : {step.loss}  x : 1 "


WITH_SAMPLES = [megatron, torchtitan, hf_trainer, nemo, nemo_2, deepspeed, timm, mllog, dllogger]
WITH_TOKENS = [megatron, torchtitan, nanogpt, build_nanogpt, nanochat, llm_c, mllog]
EVERY = list(dict.fromkeys([*WITH_SAMPLES, *WITH_TOKENS, lightning, modded_nanogpt, dllogger_bert]))
