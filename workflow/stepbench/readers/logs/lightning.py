"""Lightning's progress bar, also under NeMo. Its count and its clock start again in each epoch."""

import re
from collections.abc import Iterable

from stepbench.readers.logs.bars import BAR, Bar, Draw
from stepbench.readers.logs.fields import NUMBER, finite
from stepbench.readers.logs.step_log import MOST_STEPS
from stepbench.records import TrainingLog

TELLING = re.compile(rf"Epoch (?P<epoch>\d+)(?:/\d+)?: (?:: )? *{BAR}")
INSIDE_OTHERS = "that comes from a progress bar, in whole seconds"
_FIELD = re.compile(rf"(\w+)=({NUMBER})(?=[,\]])")
_LEAST_S = 20
_VALIDATION = re.compile(rf"(?:Validat|Testing|Sanity)[^:\n]*: (?:: )? *{BAR}")


def read(lines: Iterable[str]) -> TrainingLog:
    log, bar, batch = TrainingLog("lightning", "global"), Bar(), None
    place, ends = None, dict[int, Draw]()
    for line in filter(lambda line: "%|" in line, lines):
        if _VALIDATION.search(line):
            bar.step_log.pause(place)
        if not (found := TELLING.search(line)):
            continue
        draw, fields = Draw.of(found), {name: finite(text) for name, text in _FIELD.findall(line)}
        bar.draw(draw, epoch := int(found["epoch"]))
        place = epoch, draw.done
        ends |= {epoch: draw} if draw.done == draw.total and len(ends) < MOST_STEPS else {}
        if loss := next(
            (value for name, value in fields.items() if re.search(r"(^|train_)loss", name)), None
        ):
            bar.note(loss)
        # NeMo's counts are rounded to three digits once they are large, so its first are the best.
        update, samples = fields.get("global_step"), fields.get("consumed_samples")
        if not batch and samples and update is not None and not epoch and draw.done == update + 1:
            batch = samples / draw.done
    bar.close(log, batch)
    epochs = list(ends.values())[len(ends) > 1 :]
    if not log.has_rate and (elapsed_s := sum(each.elapsed_s for each in epochs)) >= _LEAST_S:
        log.steps_per_s, log.basis = sum(each.done for each in epochs) / elapsed_s, "its epochs' last bars"
        log.notes.append(
            "it has only the last bar of each epoch, which counts the epoch's start and validation"
        )
    if log.has_rate and not batch:
        log.notes.append("a step is one of the bar's batches, of which an update may take several")
    return log
