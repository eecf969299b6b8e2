from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field

from stepbench.records import Values
from stepbench.settings.base import Count, Fraction, NonNegative, Switch, setting
from stepbench.settings.spec import spec
from stepbench.settings.training import TrainingSpec
from stepbench.switches.base import Place
from stepbench.training.workload import Workload


class Size(NamedTuple):
    layers: int
    width: int
    heads: int
    key_heads: int
    feed_forward: int
    vocabulary: int
    is_tied: bool
    rope_factor: float
    """The factor by which RoPE's longest wavelengths are stretched."""


SIZES = {
    "tiny": Size(2, 128, 4, 2, 352, 2048, True, 8),
    "1b": Size(16, 2048, 32, 8, 8192, 128_256, True, 32),
    "8b": Size(32, 4096, 32, 8, 14336, 128_256, False, 8),
}


class Settings(Workload.Settings):
    model: Literal[tuple(SIZES)] = setting("shape", "1b", "the size")  # type: ignore[valid-type]
    data: str = setting("shape", "synthetic", "a dataset's name, `sample` or `synthetic`")
    seq_len: Annotated[int, Field(ge=2, le=131072)] = setting("shape", 2048, "tokens per row")
    vocabulary: Annotated[int, Field(ge=2)] | None = setting("shape", None, "in place of the model's")
    loss_chunks: Count = Switch(1, "compute the logits in this many parts, to save memory")

    batch: Count | Literal["max"] = 1
    lr: NonNegative = 3e-4
    betas: tuple[Fraction, Fraction] = (0.9, 0.95)
    weight_decay: NonNegative = 0.1
    clip_norm: NonNegative | None = 1.0


@spec.register(Settings)
class LlamaSpec(TrainingSpec):
    def worth_trying(self, name: str, place: Place) -> list[Any]:
        return [1, 8] if name == "loss_chunks" else super().worth_trying(name, place)

    def features(self) -> tuple[str, str, Values] | None:
        return (
            None
            if self.ours.data == "synthetic"
            else (self.ours.data, "text", {"seq_len": self.ours.seq_len, "packed": True})
        )
