from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from stepbench.data.order import micro_batches
from stepbench.data.shards import Features, Rows, RowsInMemory
from stepbench.switches.precision import half_type
from stepbench.training.workload import Batch, Workload
from stepbench.worker.context import Context
from stepbench.workloads.dit import settings
from stepbench.workloads.dit.diffusion import TIMES, Diffusion
from stepbench.workloads.dit.model import CHANNELS, DiT, training_flops

CLASSES = 1000
EMA_DECAY = 0.9999
SYNTHETIC_ROWS = 512


class Task(Workload):
    Settings = settings.Settings

    def __init__(self, settings: settings.Settings, context: Context) -> None:
        super().__init__(settings, context)
        self.latent_size = settings.image_size // 8
        self.diffusion = Diffusion(context.device)
        self.classes = CLASSES
        self.rows: Rows
        if context.features:
            self.rows = features = Features(context.features)
            self.classes = max(CLASSES, *(facts["classes"] for facts in features.facts))
        else:
            random = np.random.default_rng(settings.seed % 2**64)
            shape = (SYNTHETIC_ROWS, CHANNELS, self.latent_size, self.latent_size)
            labels = random.integers(CLASSES, size=SYNTHETIC_ROWS)
            self.rows = RowsInMemory({"latents": random.standard_normal(shape, np.float32), "labels": labels})

    def model(self) -> nn.Module:
        stream = half_type(self.settings.residual_dtype) or torch.float32
        return DiT(settings.SIZES[self.settings.model], self.latent_size, self.classes, stream)

    def before_training(self, model: nn.Module) -> None:
        self.trained: list[Tensor] = [
            parameter for parameter in model.parameters() if parameter.requires_grad
        ]
        self.average = [parameter.detach().clone() for parameter in self.trained if self.settings.ema]

    def batches(self) -> Iterator[Batch]:
        for indices in micro_batches(len(self.rows), self.settings.batch, self.settings.seed, self.context):
            rows = self.rows.take(indices)
            yield {
                "latents": torch.from_numpy(rows["latents"]),
                "labels": torch.from_numpy(rows["labels"]).long(),
            }

    def loss(self, model: nn.Module, batch: Batch) -> Tensor:
        # All randomness is drawn outside the model, so that compiling it leaves the draws as they are.
        latents, labels = batch["latents"], batch["labels"]
        times, noise = torch.randint_like(labels, TIMES), torch.randn_like(latents)
        labels = labels.masked_fill(
            torch.rand(len(labels), device=labels.device) < self.settings.dropout, self.classes
        )
        return self.diffusion.loss(lambda noised: model(noised, times, labels), latents, times, noise)

    def work(self, batch: Batch) -> dict[str, float]:
        images = len(batch["labels"])
        return {
            "samples": images,
            "flops": images * training_flops(settings.SIZES[self.settings.model], self.latent_size),
        }

    @torch.no_grad()
    def after_step(self, model: nn.Module) -> None:
        if self.average:
            torch._foreach_lerp_(self.average, self.trained, 1 - EMA_DECAY)

    def evidence(self, model: nn.Module, batch: Batch) -> dict[str, tuple[bool | None, str]]:
        if self.settings.residual_dtype == "fp32":
            return {}
        streams: list[Tensor] = []
        last = model.get_submodule(f"blocks.{settings.SIZES[self.settings.model].depth - 1}")
        with (
            torch.compiler.set_stance("force_eager"),
            last.register_forward_hook(lambda _, __, x: streams.append(x)),
        ):
            self.loss(model, batch)
        return {
            "residual_dtype": (streams[0].dtype == torch.bfloat16, f"the last block gave {streams[0].dtype}")
        }
