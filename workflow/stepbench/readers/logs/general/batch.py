"""Finds the samples and tokens of a step among the settings that a log or its folder states."""

import re
from dataclasses import dataclass, field

from stepbench.records import TrainingLog

_NAMES = {
    "global": r"(?:global|effective|total.train).batch.size(?: \([^)]{0,80}\))?|ims_per_batch",
    "per_device": r"per_device_train_batch_size",
    "accumulation": r"gradient.accumulation.steps",
    "ranks": r"(?:global_)?world.size",
    "tokens": r"train_batch_tokens|tokens.per.(?:iteration|iter|step)(?: will be)?",
    "length": r"(?:train_)?seq(?:uence)?.len(?:gth)?",
}
"""A bare `batch_size` is not among them, since it may be one device's or that of evaluation."""
_SHOWN = {name: name for name in _NAMES} | {"global": "global batch", "per_device": "batch per device"}
_SETTING = re.compile(
    rf"(?i)(?<![a-z_])(?<!max )(?:{'|'.join(f'(?P<{name}>{known})' for name, known in _NAMES.items())})"
    r"""['"]?[ .:=]{1,80}(?P<count>\d{1,3}(?:,\d{3})+|\d{1,12})(?![\w.]?\d|[a-z])"""
)
_HINT = re.compile(r"atch|ATCH|seq|okens|orld|ccum")

_OF_EVALUATION, _NEARBY = re.compile(r"(?i)\b(eval|val|test)(uation|idation)?\b[^,]*$"), 20


@dataclass
class Batch:
    stated: dict[str, int] = field(default_factory=dict)

    def take(self, text: str) -> None:
        for found in _SETTING.finditer(text) if _HINT.search(text) else ():
            if _OF_EVALUATION.search(text, max(0, found.start() - _NEARBY), found.start()):
                continue
            name = next(name for name in _NAMES if found[name])
            self.stated = self.stated | {name: int(found["count"].replace(",", ""))}

    def add_to(self, log: TrainingLog) -> None:
        """Gives a log the rates in samples and tokens that it lacks."""
        stated = self.stated
        tokens, length, samples = stated.get("tokens"), stated.get("length"), stated.get("global")
        if not log.steps_per_s or log.step_is_an_epoch:
            return
        if stated and not (log.samples_per_s and log.tokens_per_s):
            log.fields["batch"] = ", ".join(f"{_SHOWN[name]} {count:,}" for name, count in stated.items())
        if not samples and tokens and length:
            samples = tokens // length
        if tokens := tokens or (samples and length and samples * length):
            log.tokens_per_s = log.tokens_per_s or tokens * log.steps_per_s
        if log.samples_per_s:
            return
        if not samples and "per_device" in stated and "accumulation" in stated:
            samples = stated["per_device"] * stated["accumulation"] * stated.get("ranks", 1)
            log.scope = "global" if "ranks" in stated else "per_rank"
        log.samples_per_s = samples * log.steps_per_s if samples else None
