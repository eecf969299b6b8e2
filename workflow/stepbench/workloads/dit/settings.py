from typing import Literal, NamedTuple, Self

from pydantic import model_validator

from stepbench.records import Values
from stepbench.settings.base import Fraction, NonNegative, setting
from stepbench.settings.spec import spec
from stepbench.settings.training import TrainingSpec
from stepbench.training.workload import Workload


class Size(NamedTuple):
    depth: int
    width: int
    heads: int
    patch: int


_FAMILIES = {"S": (12, 384, 6), "B": (12, 768, 12), "L": (24, 1024, 16), "XL": (28, 1152, 16)}
SIZES = {
    "tiny": Size(2, 64, 2, 4),
    **{
        f"DiT-{name}/{patch}": Size(*family, patch)
        for name, family in _FAMILIES.items()
        for patch in (8, 4, 2)
    },
}


class Settings(Workload.Settings):
    model: Literal[tuple(SIZES)] = setting("shape", "DiT-XL/2", "the size")  # type: ignore[valid-type]
    data: str = setting("shape", "synthetic", "a dataset's name, `sample` or `synthetic`")
    image_size: Literal[256, 512] = setting("shape", 256, "pixels; the latent has an eighth of that")
    dropout: Fraction = setting("work", 0.1, "of class labels; the blocks have none")
    ema: bool = setting("work", True, "update a moving average of the weights in every step")
    residual_dtype: Literal["fp32", "bf16"] = setting("switch", "fp32", "the type of the residual stream")

    lr: NonNegative = 1e-4

    @model_validator(mode="after")
    def _stream_follows_the_precision(self) -> Self:
        if self.residual_dtype == "bf16" and self.precision not in ("bf16", "fp8"):
            raise ValueError("residual_dtype: bf16 needs `precision` bf16 or fp8")
        return self


@spec.register(Settings)
class DitSpec(TrainingSpec):
    def features(self) -> tuple[str, str, Values] | None:
        return (
            None
            if self.ours.data == "synthetic"
            else (self.ours.data, "images", {"image_size": self.ours.image_size})
        )
