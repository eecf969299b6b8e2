import itertools
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from stepbench.data.filter_banks import FRAMES_PER_S, subsampled
from stepbench.data.utterances import RandomUtterances, StoredUtterances, Utterances
from stepbench.settings.training import device_spec
from stepbench.training.workload import Batch, Workload
from stepbench.worker.context import Context
from stepbench.workloads.conformer import settings
from stepbench.workloads.conformer.batches import Batches, batch_rows
from stepbench.workloads.conformer.model import U2, joint_loss, training_flops


class Task(Workload):
    Settings = settings.Settings

    def __init__(self, given: settings.Settings, context: Context) -> None:
        super().__init__(given, context)
        self.size = settings.SIZES[given.model]
        self.utterances: Utterances = (
            StoredUtterances(context.features)
            if context.features
            else RandomUtterances(given.synthetic_seconds, self.size.synthetic_vocabulary, given.seed)
        )

    def model(self) -> nn.Module:
        if self.settings.compile and device_spec(self.settings).shapes_vary():
            _keep_inductor_from_guarding_on_lengths()
        return U2(self.size, self.utterances.vocabulary, self.settings.encoder, self.settings.dropout)

    def batches(self) -> Iterator[Batch]:
        loader = torch.utils.data.DataLoader(
            Batches(self.utterances, self.settings, self.context.rank),
            batch_size=None,
            sampler=enumerate(batch_rows(self.utterances.lengths, self.settings, self.context)),
            num_workers=self.settings.loader_workers,
            pin_memory=self.context.device.type != "cpu" and self.settings.loader_workers > 0,
            # Its own generator, or it would draw from the one that dropout uses.
            generator=torch.Generator(),
        )
        return iter(loader)

    def largest_batches(self) -> Iterator[Batch]:
        """Yields batches of the longest utterance and the longest transcript, to which a batch is padded."""
        longest = [self.utterances.lengths.argmax(), self.utterances.token_counts.argmax()]
        batches = Batches(self.utterances, self.settings, self.context.rank)
        return (batches[number, np.resize(longest, self.settings.batch)] for number in itertools.count())

    def loss(self, model: nn.Module, batch: Batch) -> Tensor:
        if self.settings.compile and device_spec(self.settings).shapes_vary():
            for name in ("features", "prompts"):
                torch._dynamo.maybe_mark_dynamic(batch[name], 1)
        ctc, decoded = model(batch["features"], batch["lengths"], batch["prompts"])
        return joint_loss(
            ctc, decoded, batch["labels"], list(map(subsampled, batch["frames"])), batch["tokens"]
        )

    def work(self, batch: Batch) -> dict[str, float]:
        frames, tokens = batch["frames"], batch["tokens"]
        return {
            "samples": len(frames),
            "audio_seconds": sum(frames) / FRAMES_PER_S,
            "padded_audio_seconds": len(frames) * batch["features"].shape[1] / FRAMES_PER_S,
            "flops": training_flops(
                self.size, self.utterances.vocabulary, self.settings.encoder, frames, tokens
            ),
        }

    def evidence(self, model: nn.Module, batch: Batch) -> dict[str, tuple[bool | None, str]]:
        if not self.settings.loader_workers:
            return {}
        acted = batch["workers"] == self.settings.loader_workers
        return {"loader_workers": (acted, f"batches came from {batch['workers']} worker processes")}


def _keep_inductor_from_guarding_on_lengths() -> None:
    from torch._inductor import config

    # Activations saved as channels-last enter the backward graph with the first batch's strides as constants.
    # Inductor leaves the layout of dynamic shapes alone on a GPU, but not on a CPU.
    config.layout_optimization = False
    # On a GPU this fusion compiles one graph below and one above a threshold of batch x time.
    config.triton.mix_order_reduction = False
