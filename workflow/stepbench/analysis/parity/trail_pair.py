"""Holds the trails of two points, and draws from them all that needs no further pass."""

from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from stepbench.analysis.parity import buffers, data, layers, left_behind, matching, scripts, ties, trails
from stepbench.analysis.parity.limits import Side
from stepbench.analysis.parity.stored import Probed
from stepbench.analysis.parity.verdict import steps_in_words
from stepbench.records import Parity
from stepbench.worker.protocol import Match


@dataclass(frozen=True)
class TrailPair:
    point: Probed
    reference: Probed

    def decision(self) -> Parity | None:
        """Gives a pass or a failure, or None if only anchored passes can tell."""
        checks = [self._of_a_rank(place) for place in places(self.point, self.reference)]
        if failed := next((each for each in checks if each and each.state == "fail"), None):
            schedule = left_behind.of_schedules(self.point.trail(), self.reference.trail())
            is_its_cause = schedule and (schedule.step or 0) <= (failed.step or 0)
            return replace(failed, detail=schedule.detail) if schedule and is_its_cause else failed
        # Only the first rank's buffers are compared, so only its check can be `not checked`.
        passed = checks[0] if all(checks) else None
        beyond = self.beyond_the_steps(trails_agree=bool(passed))
        if beyond and (passed or beyond.state == "fail"):
            return (
                replace(passed, state=beyond.state, detail=beyond.detail, step=beyond.step)
                if passed
                else beyond
            )
        return passed and replace(passed, seen=self.seen("as they really run", trails_agree=True))

    def beyond_the_steps(self, trails_agree: bool = False) -> Parity | None:
        """Gives what speaks against the point in its schedule, its data, its averages or its timed runs."""
        ours, theirs = self.point.trail(), self.reference.trail()
        own = self._ties[0]
        return (
            left_behind.of_schedules(ours, theirs)
            or data.fault(ours, theirs, trails_agree)
            or (
                Parity("fail", own.parting)
                if own and own.parting and self._would_repeat(trails_agree)
                else None
            )
            or left_behind.of_evaluations(ours, theirs, trails_agree)
            or left_behind.of_averages(ours, theirs, trails_agree)
        )

    def seen(self, how: str, trails_agree: bool = False) -> str:
        """Says how much was compared."""
        ours, theirs = self.point.trail(), self.reference.trail()
        steps = min(len(each.side_as_it_is(0).probe.losses) for each in (self.point, self.reference))
        said = f"in its first {steps_in_words(steps)} {how}"
        if (rates := min(len(ours.schedule), len(theirs.schedule))) <= steps + 10:
            return f"{said}. Later steps were not checked"
        samples = data.compared(ours, theirs, trails_agree)
        further = f"the learning rates of {rates:,} steps" + (
            f" and the inputs of {samples:,} samples" if samples else ""
        )
        return f"{said}. Beyond the first steps, only {further} were checked"

    def explained(self, failure: Parity) -> Parity:
        """Adds to a failure of the anchored passes what the data shows of it."""
        ours, theirs = self.point.trail(), self.reference.trail()
        if ours.ranks_share_samples and not theirs.ranks_share_samples:
            return replace(failure, detail=f"its ranks train on the same samples, and {failure.detail}")
        if why := data.other_order(ours, theirs):
            return Parity("not checked", f"{why}, so its steps cannot be compared")
        return failure

    @cached_property
    def match(self) -> Match | None:
        return matching.match(*self._models, self.point.settings.get("parity_map") or {})

    @cached_property
    def _models(self) -> tuple[list[matching.Weight], list[matching.Weight]]:
        ours, theirs = matching.models_of(
            *((each.trail(), each.side_as_it_is(0).probe) for each in (self.point, self.reference))
        )
        return ours, theirs

    @cached_property
    def _groups(self) -> trails.Groups:
        """Gives the tensors that are known to start from the same values."""
        if self.match and not self.match.needs_weights:
            return matching.groups(self.match.runs)
        return [([name], [name]) for name in matching.identical(*self._models)]

    @cached_property
    def _ties(self) -> list[ties.Tie | None]:
        return [
            ties.between(each.timed, each.trailed.result, each.side_as_it_is(0).arithmetic)
            for each in (self.point, self.reference)
            if each.trailed
        ]

    def _would_repeat(self, agrees_with_the_reference: bool) -> bool:
        """Says whether chance is ruled out as the cause of a timed run's other losses."""
        other = self._ties[1]
        return bool(other and not other.parting) and (agrees_with_the_reference or len(self.point.timed) > 1)

    def _of_a_rank(self, place: int) -> Parity | None:
        if any(map(_overflowed, (self.point, self.reference))):
            return None
        whole = [each.side_as_it_is(place) for each in (self.point, self.reference)]
        probes = trails.aligned(
            whole[0].probe, whole[1].probe, self._groups, set(matching.identical(*self._models))
        )
        ours, theirs = (Side(probe, None, side.arithmetic) for probe, side in zip(probes, whole, strict=True))
        if not self.point.repeats_itself:
            ours = scripts.with_a_like_loss(ours, theirs)
        is_one_model = all(
            trails.tensors_of(side.probe) == {name for group in self._groups for name in group[number]}
            for number, side in enumerate(whole)
        )
        rates = self.reference.trail().schedule[:, 1]
        warms_up = bool(rates.max() > rates[: len(theirs.probe.losses)].max())
        if is_one_model and (passed := trails.agreement(ours, theirs, warms_up)):
            return (buffers.compare(ours, theirs) if place == 0 else None) or passed
        is_proven = is_one_model and not (self.match and self.match.is_guessed)
        both_repeat = is_proven and all(each and each.is_exact for each in self._ties)
        if not (failed := trails.sudden_parting(ours, theirs, both_repeat)):
            return None
        return layers.with_the_place(
            replace(failed, detail=self._further_weights() + failed.detail), ours, theirs
        )

    def _further_weights(self) -> str:
        ours, theirs = ([each.name for each in model] for model in self._models)
        if set(ours) > set(theirs):
            return f"it also trains {next(name for name in ours if name not in theirs)}, and "
        if set(ours) < set(theirs):
            return f"it does not train {next(name for name in theirs if name not in ours)}, and "
        return ""


def _overflowed(probed: Probed) -> bool:
    return bool((probed.trail().skipped <= len(probed.side_as_it_is(0).probe.losses)).any())


def places(*sides: Probed) -> tuple[int, ...]:
    """Gives the places of the ranks that are compared: the first, and the last if there are several."""
    return (0, -1) if max(each.ranks for each in sides) > 1 else (0,)
