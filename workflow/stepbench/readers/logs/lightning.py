"""Lightning's progress bar, also under NeMo. Its count and its clock start again in each epoch."""

import re
from collections.abc import Iterable

from stepbench.readers.logs.bars import BAR, Bar, Draw
from stepbench.readers.logs.fields import NUMBER, finite
from stepbench.records import TrainingLog

SIGNATURE = re.compile(rf"Epoch (?P<epoch>\d+)(?:/\d+)?: (?:: )? *{BAR}")
INSIDE_OTHERS = "that comes from a progress bar, in whole seconds"
_FIELD = re.compile(rf"(\w+)=({NUMBER})(?=[,\]])")
_VALIDATION = re.compile(rf"(?:Validat|Testing|Sanity)[^:\n]*: (?:: )? *{BAR}")


def read(lines: Iterable[str]) -> TrainingLog:
    log, bar, batch = TrainingLog("lightning", "global"), Bar(has_epochs=True), None
    place = None
    for line in filter(lambda line: "%|" in line, lines):
        if _VALIDATION.search(line):
            bar.step_log.pause(place)
        if not (found := SIGNATURE.search(line)):
            continue
        draw, fields = Draw.of(found), {name: finite(text) for name, text in _FIELD.findall(line)}
        bar.draw(draw, epoch := int(found["epoch"]))
        place = epoch, draw.done
        if loss := next(
            (value for name, value in fields.items() if re.search(r"(^|train_)loss", name)), None
        ):
            bar.note(loss)
        # NeMo's counts are rounded to three digits once they are large, so its first are the best.
        update, samples = fields.get("global_step"), fields.get("consumed_samples")
        if not batch and samples and update is not None and not epoch and draw.done == update + 1:
            batch = samples / draw.done
    bar.close(log, batch)
    if log.has_rate and not batch:
        log.notes.append("a step is one of the bar's batches, of which an update may take several")
    return log
