"""Tells an anchored parity pass how its model matches that of the point which it is compared with."""

from collections.abc import Callable
from pathlib import Path

import msgspec

from stepbench.analysis.parity import matching
from stepbench.analysis.parity.stored import model_at
from stepbench.analysis.stored_results import StoredResults
from stepbench.passes.parity import FirstWeights, Probing
from stepbench.records import Failure, Job, Point, Result, write_whole
from stepbench.worker.protocol import WEIGHTS_SUFFIX


def provide(
    stored: StoredResults, job: Job, point: Point, inputs: dict[str, str], run: Callable[[Job], Result]
) -> Failure | None:
    """Adds the file with the match to `inputs`, which has the folders of both points' trails."""
    own, other = Path(inputs["trail"]), Path(inputs["reference"])
    ours, theirs = matching.models_of(model_at(own), model_at(other))
    found = matching.match(ours, theirs, point.ours("parity_map") or {})
    assert found
    if found.needs_weights:
        saving = FirstWeights.job(stored.plan.jobs[job.needs["reference"]])
        if not _saved_weights(stored, saving) and (result := run(saving)).status != "ok":
            return Failure(result.status, f"{result.reason} (while saving the other's initial weights)")
        found.weights = [str(path.absolute()) for path in _saved_weights(stored, saving)]
        inputs["weights"] = str(Path(found.weights[0]).parent)
    write_whole(path := own / "match.json", msgspec.json.encode(found))
    inputs["match"] = str(path)
    return None


def clean_up(stored: StoredResults, job: Job) -> None:
    """Deletes the other's weights, which are large, once the later of the two passes has ended."""
    if job.kind == Probing.kind and "reference" in job.needs:
        for path in _saved_weights(stored, FirstWeights.job(stored.plan.jobs[job.needs["reference"]])):
            path.unlink()


def _saved_weights(stored: StoredResults, saving: Job) -> list[Path]:
    attempt = stored.store.latest(saving)
    return (
        list(attempt.folder.glob(f"*.{WEIGHTS_SUFFIX}")) if attempt and attempt.result.status == "ok" else []
    )
