from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from stepbench.data.order import micro_batches
from stepbench.data.shards import Columns, Features, Rows, RowsInMemory
from stepbench.training import packed_attention
from stepbench.training.workload import Workload
from stepbench.worker.context import Context
from stepbench.workloads.bert import settings
from stepbench.workloads.bert.model import NO_LABEL, Bert, training_flops

SYNTHETIC_VOCABULARY = 30528
SYNTHETIC_ROWS = 2048


class Task(Workload):
    Settings = settings.Settings

    def __init__(self, settings: settings.Settings, context: Context) -> None:
        super().__init__(settings, context)
        self.rows: Rows
        if context.features:
            self.rows = features = Features(context.features)
            self.vocabulary = -(-max(facts["vocabulary"] for facts in features.facts) // 64) * 64
            self.padded = any(facts["padded"] for facts in features.facts)
        else:
            self.rows = RowsInMemory(synthetic_rows(settings))
            self.vocabulary = SYNTHETIC_VOCABULARY
            self.padded = False

    def model(self) -> nn.Module:
        size = settings.SIZES[self.settings.model]
        return Bert(size, self.vocabulary, max(512, self.settings.seq_len), self.settings.dropout)

    def batches(self) -> Iterator[dict[str, Tensor]]:
        stream = micro_batches(len(self.rows), self.settings.batch, self.settings.seed, self.context)
        means = self._mean_masked()
        for indices in stream:
            rows = self.rows.take(indices)
            batch = collate(rows, self.padded, self.padded and self.settings.unpad)
            if mean := next(means, None):
                batch["token_weight"] = torch.tensor(
                    np.count_nonzero(rows["masked_at"]) / mean, dtype=torch.float32
                )
            yield batch

    def _mean_masked(self) -> Iterator[float]:
        """Yields, for each micro-batch of a split step, that step's mean masked tokens per micro-batch.

        A mean of means would give the tokens of short rows more weight. Every rank knows the order of all
        rows, so none has to wait for another's count.
        """
        parts = self.settings.accumulation * self.context.world_size
        if parts == 1 or not (self.padded and isinstance(self.rows, Features)):
            return
        alone = replace(self.context, rank=0, world_size=1)
        for indices in micro_batches(len(self.rows), parts * self.settings.batch, self.settings.seed, alone):
            masked = np.count_nonzero(self.rows.take(indices, ["masked_at"])["masked_at"])
            yield from [masked / parts] * self.settings.accumulation

    def largest_batches(self) -> Iterator[dict[str, Tensor]]:
        """Yields full rows, whether or not the data's first batches have any."""
        rows = RowsInMemory(synthetic_rows(self.settings, self.vocabulary))
        for indices in micro_batches(len(rows), self.settings.batch, self.settings.seed, self.context):
            yield collate(rows.take(indices), self.padded, self.padded and self.settings.unpad)

    def loss(self, model: nn.Module, batch: Mapping[str, Tensor]) -> Tensor:
        if self.settings.compile and "places" in batch:
            for name in ("places", "masked_at", "labels"):
                torch._dynamo.maybe_mark_dynamic(batch[name], 0)
        return model(**batch)

    def work(self, batch: Mapping[str, Tensor]) -> dict[str, float]:
        rows, seq_len = batch["tokens"].shape
        lengths = batch["real"].numpy().sum(1).tolist() if "real" in batch else [seq_len] * rows
        predictions = int((batch["labels"].numpy() != NO_LABEL).sum())
        return {
            "samples": rows,
            "tokens": sum(lengths),
            "padded_tokens": rows * seq_len,
            "flops": training_flops(
                settings.SIZES[self.settings.model], self.vocabulary, lengths, predictions
            ),
        }

    def decays(self, name: str, parameter: Tensor) -> bool:
        # The recipes exempt biases and LayerNorm, which are the one-dimensional parameters.
        return parameter.ndim > 1

    def evidence(self, model: nn.Module, batch: Mapping[str, Tensor]) -> dict[str, tuple[bool | None, str]]:
        if not self.settings.unpad:
            return {}
        if not self.padded:
            return {"unpad": (None, "no row of this data is padded")}
        computed: list[Tensor] = []
        with model.get_submodule("blocks.0.qkv").register_forward_hook(
            lambda _, __, qkv: computed.append(qkv)
        ):
            model.forward(**batch)
        count, kernel = computed[0].shape[:-1].numel(), packed_attention.kernel(computed[0])
        how = f"{kernel} attention took the rows' own lengths" if kernel else "attention saw padded rows"
        seen = f"a block computed {count} of {batch['tokens'].numel()} positions, and {how}"
        return {"unpad": (count == int(batch["real"].sum()), seen)}


def collate(rows: Columns, padded: bool, packed: bool) -> dict[str, Tensor]:
    """Converts stored rows, as `stepbench.data.sentence_pairs` describes them, to the model's arguments."""
    count, seq_len = rows["tokens"].shape
    position = np.arange(seq_len)
    real = position < rows["length"][:, None]
    batch = {
        "tokens": rows["tokens"],
        "segments": real & (position >= rows["first_length"][:, None]),
        "masked_at": (rows["masked_at"] + seq_len * np.arange(count)[:, None]).ravel(),
        "labels": np.where(rows["masked_at"] > 0, rows["labels"], NO_LABEL).ravel(),
        "is_random": rows["is_random"],
    }
    if packed:
        used, starts = rows["masked_at"] > 0, rows["length"].cumsum() - rows["length"]
        batch["places"] = np.flatnonzero(real)
        batch["masked_at"] = (rows["masked_at"] + starts[:, None])[used]
        batch["labels"] = rows["labels"][used]
    tensors = {name: torch.from_numpy(array.astype(np.int64)) for name, array in batch.items()}
    return tensors | ({"real": torch.from_numpy(real)} if padded else {})


def synthetic_rows(settings: settings.Settings, vocabulary: int = SYNTHETIC_VOCABULARY) -> Columns:
    """Makes random full-length rows, with every prediction slot in use."""
    random = np.random.default_rng(settings.seed % 2**64)
    rows, seq_len, predictions = SYNTHETIC_ROWS, settings.seq_len, settings.predictions or 0
    return {
        "tokens": random.integers(1, vocabulary, (rows, seq_len)),
        "length": np.full(rows, seq_len),
        "first_length": random.integers(3, seq_len - 2, rows),
        "masked_at": np.sort(1 + random.random((rows, seq_len - 2)).argsort(1)[:, :predictions]),
        "labels": random.integers(1, vocabulary, (rows, predictions)),
        "is_random": random.integers(0, 2, rows),
    }
