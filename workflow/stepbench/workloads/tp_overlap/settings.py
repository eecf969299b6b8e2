from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from stepbench.settings.base import Count, Switch, setting
from stepbench.settings.spec import spec
from stepbench.settings.training import DeviceSettings, DeviceSpec
from stepbench.switches.base import Place
from stepbench.switches.precision import AUTOCAST_CHOICES


class Size(NamedTuple):
    batch: int
    seq_len: int
    heads: int
    head_dim: int


SIZES = {
    "tiny": Size(2, 96, 4, 24),
    "default": Size(2, 512, 12, 64),
    "llama3-70b": Size(1, 8192, 64, 128),
    "llama3-405b": Size(1, 8192, 128, 128),
}


class Settings(DeviceSettings):
    model: Literal[tuple(SIZES)] = setting("work", "default", "a named set of sizes")  # type: ignore[valid-type]
    batch: Count | None = setting("shape", None, "sequences per step, in place of the model's")
    seq_len: Count | None = setting("shape", None, "in place of the model's")
    heads: Count | None = setting("shape", None, "in place of the model's")
    head_dim: Count | None = setting("shape", None, "in place of the model's")
    ffn: Count | None = setting("shape", None, "the feed-forward width; else 4 x heads x head_dim")
    collective: Literal["all_gather", "reduce_scatter"] = setting(
        "shape", "all_gather", "the collective that is paired with the GEMM"
    )
    schedule: Literal["serial", "pipelined", "ring", "bulk", "bulk_serial"] = Switch(
        "serial", "how they overlap"
    )
    chunks: Annotated[int, Field(ge=2)] = Switch(4, "the number of pieces under `pipelined`")
    transport: Literal["collective", "peer_copy"] = Switch(
        "collective", "NCCL, RCCL or gloo; or direct copies"
    )

    devices: Annotated[int, Field(ge=2, le=256)] = 2
    precision: Literal[AUTOCAST_CHOICES] = "bf16"  # type: ignore[valid-type]
    warmup_steps: Count = 10

    @model_validator(mode="after")
    def _resolve_shape(self) -> Self:
        for name, value in SIZES[self.model]._asdict().items():
            setattr(self, name, getattr(self, name) or value)
        self.ffn = self.ffn or 4 * self.hidden

        if self.transport == "peer_copy" and self.nodes > 1:
            raise ValueError("transport: peer_copy reaches only the devices of one node")
        ranks = self.devices * self.nodes
        needs = [("batch x seq_len", self.tokens, ranks, f"{ranks} ranks")]
        if not self.is_bulk:
            needs.append(("ffn", self.ffn, ranks, f"{ranks} ranks"))
        if self.schedule == "pipelined" and self.collective == "all_gather":
            needs.append(
                ("batch x seq_len", self.tokens, ranks * self.chunks, f"{ranks} ranks x {self.chunks} chunks")
            )
        elif self.schedule == "pipelined":
            needs.append(("heads x head_dim", self.hidden, self.chunks, f"{self.chunks} chunks"))
        for name, size, divisor, parts in needs:
            if size % divisor:
                raise ValueError(
                    f"{name} is {size}, which {parts} do not divide; make it a multiple of {divisor}"
                )
        return self

    @property
    def tokens(self) -> int:
        assert self.batch and self.seq_len
        return self.batch * self.seq_len

    @property
    def hidden(self) -> int:
        assert self.heads and self.head_dim
        return self.heads * self.head_dim

    @property
    def is_bulk(self) -> bool:
        return self.schedule.startswith("bulk")


@spec.register(Settings)
class OverlapSpec(DeviceSpec):
    def environment(self) -> dict[str, str]:
        # NCCL gets the priority of `peer_copy`'s stream, or its kernels would queue behind the next GEMM.
        return {"TORCH_NCCL_HIGH_PRIORITY": "1"} | super().environment()

    def family(self) -> str:
        # A bulk GEMM is not divided among the ranks, so it is several times the work of the others.
        return f"{self.ours.collective} {'bulk' if self.ours.is_bulk else 'split'}"

    def worth_trying(self, name: str, place: Place) -> list[Any]:
        values = super().worth_trying(name, place)
        return [each for each in values if name != "schedule" or each.startswith("bulk") == self.ours.is_bulk]

    def leads_family(self) -> bool:
        return self.ours.schedule == "bulk_serial"
