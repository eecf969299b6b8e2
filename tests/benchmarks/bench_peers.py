"""Whole training steps beside the usual implementations, in bf16 with the fused optimiser.

Each side tries its candidates, and its fastest then takes turns with the other's.
"""

import gc
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import torch

import engines
import peers
from measuring import alternate, ratio
from stepbench import backends
from stepbench.data.shards import Features, RowsInMemory
from stepbench.worker import memory
from stepbench.workloads.bert import task as bert
from stepbench.workloads.dit import task as dit
from stepbench.workloads.llama import task as llama
from sweeps import extract_all, plan_experiment

GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if GPU else "cpu")
PRECISION = "fp32" if backends.of_device(torch, DEVICE).emulates("bf16") else "bf16"
COMMON = {"precision": PRECISION, "fused_optimizer": True, "device": DEVICE.type}
STEPS = 5 if GPU else 1
ROUNDS = 24
PEER_BERTS = [peers.Bert] if GPU else [peers.Bert, peers.BertWithEagerAttention]


def bench_peer_bert_full(**dropout):
    target = "1.25x, and 2,250/s on an H100" if GPU else "1.3x"
    yield from duel([bert.Task], PEER_BERTS, bert_size() | dropout, target)


def bench_peer_bert_padded(**dropout):
    rows = padded_text(0.4)

    def on_text(kind):
        def start(self, settings, context):
            kind.__init__(self, settings, context)
            self.rows, self.padded = RowsInMemory(rows), True

        return type(kind.__name__, (kind,), {"__init__": start})

    yield f"{len(rows['length'])} rows with {1 - rows['length'].mean() / 128:.0%} padding"
    settings = bert_size() | {"data": "sample"} | dropout
    yield from duel(
        [on_text(bert.Task)], list(map(on_text, PEER_BERTS)), settings, "1.8x", own={"unpad": True}
    )


def bench_peer_dit():
    settings = {"model": "DiT-XL/2", "batch": fitting(96, 30)} if GPU else {"model": "DiT-S/2", "batch": 8}
    target = "1.25x, and 700/s on an H100" if GPU else "1.15x"
    yield from duel([dit.Task], [peers.DiT], settings, target, own={"residual_dtype": PRECISION})


def bench_peer_conformer(**dropout):
    settings = {"model": "aishell", "batch": fitting(128, 3) if GPU else 16} | dropout
    rivals = [peers.Wav2Vec2Conformer, peers.Parakeet]
    yield from duel([peers.OurEncoder], rivals, settings, "1.3x" if GPU else "1.2x", "reduce-overhead")


def bench_peer_no_dropout_bert():
    yield from bench_peer_bert_full(dropout=0)


def bench_peer_no_dropout_padded():
    yield from bench_peer_bert_padded(dropout=0)


def bench_peer_no_dropout_conformer():
    yield from bench_peer_conformer(dropout=0)


def bench_peer_llama():
    small = {"model": "tiny", "vocabulary": 128_000, "seq_len": 512}
    settings, own = ({"model": "1b"} if GPU else small) | {"batch": 4}, {"loss_chunks": 8}
    yield from duel([llama.Task], [peers.Llama], settings, "1.15x", own=own, our_mode=True)
    for mode in (False, True):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
            ours, theirs = (
                pool.submit(peak_mb, kind, settings | more | {"compile": mode}).result()
                for kind, more in ((llama.Task, own), (peers.Llama, {}))
            )
        yield f"compile {mode}: {ours:.0f} against {theirs:.0f} MiB, {ours / theirs:.0%} (target: 60%)"


def peak_mb(kind, settings):
    engines.timed(engines.trainer(kind, **settings | COMMON), 3, DEVICE)
    return memory.peak_mb(DEVICE)


def bert_size():
    return {"model": "large", "batch": fitting(256, 12)} if GPU else {"model": "base", "batch": 8}


def fitting(batch_at_80_gb, states_gb):
    """The batch for this GPU, beside both sides' weights and optimiser states."""
    spare_gb = torch.cuda.get_device_properties(0).total_memory / 1e9 - states_gb
    return max(8, min(batch_at_80_gb, int(batch_at_80_gb * spare_gb / (80 - states_gb)) // 8 * 8))


def padded_text(share):
    """The shortest rows of the sample corpus, as many as make `share` of them padding."""
    features = Features(extract_all(plan_experiment(settings={"data": "sample"}))[0])
    lengths = features.take(np.arange(len(features)))["length"]
    order, wanted = lengths.argsort(), 128 * (1 - share)
    means = lengths[order].cumsum() / np.arange(1, len(order) + 1)
    return features.take(np.sort(order[: np.abs(means - wanted).argmin() + 1]))


def duel(ours, theirs, settings, target, gpu_mode=True, own=None, our_mode="blocks"):
    """`own` holds the switches that only our side has."""
    settings = settings | COMMON
    yield f"{settings['model']}, batch {settings['batch']}, {PRECISION}"
    best = []
    for kinds, modes, more in ((ours, [False, our_mode], own or {}), (theirs, [False, True], {})):
        # On a GPU there is time to compile each model once, and room for two.
        tried = [(kind, mode) for kind in kinds for mode in ([gpu_mode] if GPU else modes)]
        trainers = [engines.trainer(kind, compile=mode, **settings | more) for kind, mode in tried]
        for trainer in trainers:
            engines.timed(trainer, 3, DEVICE)
        times = np.median([[seconds(trainer) for trainer in trainers] for _ in range(7)], 0)
        for (kind, mode), time, trainer in zip(tried, times, trainers, strict=True):
            name = f"{kind.__name__} ({sum(map(torch.numel, trainer.parameters)) / 1e6:.1f}M parameters)"
            yield f"{'peer' if best else 'ours'}: {name}, compile {mode}: {1000 * time:.0f} ms"
        best.append(trainers[times.argmin()])
        del trainers, trainer
        gc.collect()
    mine, others = alternate(lambda: seconds(best[0]), lambda: seconds(best[1]), ROUNDS)
    rates = " against ".join(f"{settings['batch'] / times.mean():.2f}" for times in (mine, others))
    yield f"{ratio(others, mine)}, {rates} samples/s (target: {target})"
    torch.compiler.reset()


def seconds(trainer):
    return engines.timed(trainer, STEPS, DEVICE).window_s / STEPS
