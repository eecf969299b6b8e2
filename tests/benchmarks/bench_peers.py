"""Whole training steps beside the usual implementations, in bf16 with the fused optimiser.

Each side tries its candidates, and its fastest then takes turns with the other's.
"""

import gc

import numpy as np
import torch

import engines
import peers
from measuring import alternate, ratio
from stepbench.data.shards import Features, RowsInMemory
from stepbench.training.loop import run_window
from stepbench.training.switches.precision import is_emulated
from stepbench.workloads.bert import task as bert
from stepbench.workloads.dit import task as dit
from sweeps import extract_all, plan_experiment

GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if GPU else "cpu")
PRECISION = "fp32" if is_emulated("bf16", DEVICE) else "bf16"
STEPS = 5 if GPU else 1
ROUNDS = 24
PEER_BERTS = [peers.Bert] if GPU else [peers.Bert, peers.BertWithEagerAttention]


def bench_peer_bert_full():
    yield from duel([bert.Task], PEER_BERTS, bert_size(), "1.3x" + ", and 1,900/s on an H100" * GPU)


def bench_peer_bert_padded():
    rows = padded_text(0.4)

    def on_text(kind, **own):
        def start(self, settings, context):
            kind.__init__(self, settings.model_copy(update=own), context)
            self.rows, self.padded = RowsInMemory(rows), True

        return type(kind.__name__, (kind,), {"__init__": start})

    yield f"{len(rows['length'])} rows with {1 - rows['length'].mean() / 128:.0%} padding"
    settings = bert_size() | {"data": "sample"}
    yield from duel([on_text(bert.Task, unpad=True)], list(map(on_text, PEER_BERTS)), settings, "1.8x")


def bench_peer_dit():
    settings = {"model": "DiT-XL/2", "batch": fitting(96, 30)} if GPU else {"model": "DiT-S/2", "batch": 8}
    yield from duel([dit.Task], [peers.DiT], settings, "1.25x, and 600/s on an H100" if GPU else "1.15x")


def bench_peer_conformer():
    settings = {"model": "aishell", "batch": fitting(128, 3) if GPU else 16}
    rivals = [peers.Wav2Vec2Conformer, peers.Parakeet]
    yield from duel([peers.OurEncoder], rivals, settings, "1.3x" if GPU else "1.2x", "reduce-overhead")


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


def duel(ours, theirs, settings, target, gpu_mode=True):
    settings = settings | {"precision": PRECISION, "fused_optimizer": True, "device": DEVICE.type}
    yield f"{settings['model']}, batch {settings['batch']}, {PRECISION}"
    best = []
    for kinds, modes in ((ours, [False, "blocks"]), (theirs, [False, True])):
        # On a GPU there is time to compile each model once, and room for two.
        tried = [(kind, mode) for kind in kinds for mode in ([gpu_mode] if GPU else modes)]
        trainers = [engines.trainer(kind, compile=mode, **settings) for kind, mode in tried]
        for trainer in trainers:
            run_window(trainer, 3, DEVICE)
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
    return run_window(trainer, STEPS, DEVICE).seconds / STEPS
