from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from stepbench.records import Values
from stepbench.settings.base import Count, Fraction, NonNegative, Positive, Switch, setting
from stepbench.settings.spec import spec
from stepbench.settings.training import TrainingSpec
from stepbench.training.workload import Workload


class Size(NamedTuple):
    layers: int
    width: int
    heads: int


SIZES = {
    "tiny": Size(3, 128, 2),
    "base": Size(12, 768, 12),
    "large": Size(24, 1024, 16),
}


class Settings(Workload.Settings):
    model: Literal[tuple(SIZES)] = setting("shape", "base", "the size")  # type: ignore[valid-type]
    data: str = setting("shape", "synthetic", "a dataset's name, `sample` or `synthetic`")
    seq_len: Annotated[int, Field(ge=8, le=65536)] = setting("shape", 128, "tokens per row, with padding")
    predictions: Count | None = setting("shape", None, "masked tokens per row at most; 20 for every 128")
    dropout: Fraction = setting("work", 0.1, "on hidden states and attention weights")
    unpad: bool = Switch(False, "pack the real tokens, so that no padding is computed")

    lr: NonNegative = 1e-4
    eps: Positive = 1e-6
    weight_decay: NonNegative = 0.01
    clip_norm: NonNegative | None = 1.0

    @model_validator(mode="after")
    def _resolve_predictions(self) -> Self:
        self.predictions = self.predictions or -(-self.seq_len * 20 // 128)
        if self.predictions > self.seq_len - 3:
            raise ValueError(f"predictions must be at most {self.seq_len - 3}: seq_len less 3 special tokens")
        return self


@spec.register(Settings)
class BertSpec(TrainingSpec):
    def shapes_vary(self) -> bool:
        return self.ours.unpad and self.ours.data != "synthetic"

    def features(self) -> tuple[str, str, Values] | None:
        if self.ours.data == "synthetic":
            return None
        return self.ours.data, "text", {"seq_len": self.ours.seq_len, "predictions": self.ours.predictions}
