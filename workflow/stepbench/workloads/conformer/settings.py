from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from stepbench.records import Values
from stepbench.settings.base import CountOrZero, Fraction, NonNegative, Switch, setting
from stepbench.settings.spec import spec
from stepbench.settings.training import LrSchedule, Optimizer, TrainingSpec
from stepbench.training.workload import Workload


class Size(NamedTuple):
    encoder_blocks: int
    decoder_blocks: int
    width: int
    heads: int
    feed_forward: int
    kernel: int
    synthetic_vocabulary: int


SIZES = {
    "tiny": Size(2, 1, 32, 2, 128, 7, 64),
    "aishell": Size(12, 6, 256, 4, 2048, 15, 4233),
    "librispeech": Size(12, 6, 256, 4, 2048, 15, 5002),
}
_LIBRISPEECH_RECIPE = {"lr": 0.004, "clip_norm": 3.0}


class Settings(Workload.Settings):
    model: Literal[tuple(SIZES)] = setting("shape", "aishell", "the size")  # type: ignore[valid-type]
    data: str = setting("shape", "synthetic", "a dataset's name, `sample` or `synthetic`")
    encoder: Literal["conformer", "transformer"] = setting("shape", "conformer", "the kind of encoder block")
    synthetic_seconds: Annotated[float, Field(ge=0.5, le=120)] = setting(
        "shape", 4.5, "the length of every `synthetic` utterance"
    )
    dropout: Fraction = setting("work", 0.1, "on hidden states; attention weights have none")
    spec_augment: bool = setting("work", True, "warp and mask the features")
    bucketing: bool = setting("work", True, "put utterances of like length in a batch")
    loader_workers: Annotated[int, Field(ge=0, le=256)] = Switch(0, "loader processes for each rank")

    optimizer: Optimizer = "adam"
    lr: NonNegative = 0.002
    weight_decay: NonNegative = 1e-6
    clip_norm: NonNegative | None = 5.0
    lr_schedule: LrSchedule = "inverse_sqrt"
    lr_warmup_steps: CountOrZero | None = 25_000
    initial_loss_scale: Annotated[float, Field(gt=0)] = 32768.0

    @model_validator(mode="after")
    def _follow_the_recipe(self) -> Self:
        for name, value in _LIBRISPEECH_RECIPE.items():
            if self.model == "librispeech" and name not in self.model_fields_set:
                setattr(self, name, value)
        if (
            self.data != "synthetic"
            and self.synthetic_seconds != type(self).model_fields["synthetic_seconds"].default
        ):
            raise ValueError("synthetic_seconds belongs to `data: synthetic`")
        return self


@spec.register(Settings)
class ConformerSpec(TrainingSpec):
    def shapes_vary(self) -> bool:
        return self.ours.data != "synthetic"

    def features(self) -> tuple[str, str, Values] | None:
        return None if self.ours.data == "synthetic" else (self.ours.data, "speech", {})
