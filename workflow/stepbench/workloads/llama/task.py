from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from stepbench.data.order import micro_batches
from stepbench.data.shards import Features, Rows, RowsInMemory
from stepbench.errors import InputError
from stepbench.training.workload import Batch, Workload
from stepbench.worker.context import Context
from stepbench.workloads.llama import settings
from stepbench.workloads.llama.model import Llama, training_flops

SYNTHETIC_TOKENS = 2**21


class Task(Workload):
    Settings = settings.Settings

    def __init__(self, given: settings.Settings, context: Context) -> None:
        super().__init__(given, context)
        size = settings.SIZES[given.model]
        vocabulary = given.vocabulary or size.vocabulary
        self.rows: Rows
        if context.features:
            self.rows = features = Features(context.features)
            needed = max(facts["vocabulary"] for facts in features.facts)
            if needed > (given.vocabulary or needed):
                raise InputError(f"vocabulary: {given.vocabulary} is less than the tokenizer's {needed}")
            vocabulary = vocabulary if needed <= vocabulary else -(-needed // 64) * 64
        else:
            shape = max(64, min(2048, SYNTHETIC_TOKENS // given.seq_len)), given.seq_len + 1
            self.rows = RowsInMemory(
                {"tokens": np.random.default_rng(given.seed % 2**64).integers(vocabulary, size=shape)}
            )
        self.size = size._replace(vocabulary=vocabulary)

    def model(self) -> nn.Module:
        return Llama(self.size, self.settings.loss_chunks)

    def batches(self) -> Iterator[Batch]:
        for indices in micro_batches(len(self.rows), self.settings.batch, self.settings.seed, self.context):
            yield {"tokens": torch.from_numpy(self.rows.take(indices)["tokens"].astype(np.int64))}

    def loss(self, model: nn.Module, batch: Batch) -> Tensor:
        return model(batch["tokens"][:, :-1], batch["tokens"][:, 1:])

    def work(self, batch: Batch) -> dict[str, float]:
        rows, length = len(batch["tokens"]), self.settings.seq_len
        return {"samples": rows, "tokens": rows * length, "flops": rows * training_flops(self.size, length)}

    def decays(self, name: str, parameter: Tensor) -> bool:
        return parameter.ndim > 1

    def evidence(self, model: nn.Module, batch: Batch) -> dict[str, tuple[bool | None, str]]:
        if self.settings.loss_chunks == 1:
            return {}
        with torch.compiler.set_stance("force_eager"), _Logits(self.size.vocabulary) as seen:
            self.loss(model, batch)
        tokens = len(batch["tokens"]) * self.settings.seq_len
        return {
            "loss_chunks": (
                seen.most < tokens,
                f"the logits of {seen.most} of {tokens} tokens were held at once",
            )
        }


class _Logits(TorchDispatchMode):
    """Records the largest number of tokens whose logits one operator computed."""

    def __init__(self, vocabulary: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.most, self._vocabulary = 0, vocabulary

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        made = func(*args, **kwargs or {})
        if (
            func in (torch.ops.aten.exp_.default, torch.ops.aten._log_softmax.default)
            and made.shape[-1] == self._vocabulary
        ):
            self.most = max(self.most, made.shape[:-1].numel())
        return made
