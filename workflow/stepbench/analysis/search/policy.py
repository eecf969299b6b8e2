"""Decides how a search stands and what it does next: explore, check parity, weigh each change, confirm."""

import math
import statistics
from dataclasses import dataclass, field, replace

from stepbench.analysis.search.exploring import Explorer
from stepbench.analysis.search.history import BASELINE, Change, History, Prices, SearchSpace, Setup
from stepbench.analysis.statistics import (
    ALPHA,
    ALPHA_OF_A_LOOK,
    LOOKS,
    Speedup,
    TestConfig,
    last_look,
    paired,
)
from stepbench.analysis.stopping import needs_another_round
from stepbench.records import Stage

WEIGHINGS, NOISY_WEIGHINGS = LOOKS[2], LOOKS[4]
"""The most rounds of weighing. The second holds while the standard error is over half the resolution."""
MOST_FINALISTS = 3
WEIGHING_SHARE = 0.85
"""Weighing stops at this share of the budget. The rest is kept for confirming."""


@dataclass(frozen=True)
class SearchStep:
    """Asks for a round of these set-ups and the baseline or, without a stage, for their parity passes."""

    stage: Stage | None
    setups: list[Setup]


@dataclass
class SearchDecision:
    step: SearchStep | None = None
    """The next step, or None once the search has ended."""
    finalist: Setup = BASELINE
    speedup: Speedup | None = None
    """The finalist's speed-up, from rounds that played no part in picking it."""
    worths: dict[Change, Speedup | None] = field(default_factory=dict)
    """Holds, for each of its changes, the finalist's speed-up over itself without that change."""
    dropped: list[Change] = field(default_factory=list)
    untried: list[Change] = field(default_factory=list)
    needs_s: float = 0
    """If the budget ended the exploring, this is the budget that would allow all that it wanted next."""

    @property
    def has_won(self) -> bool:
        return not self.step and self.speedup is not None and self.speedup.verdict == "faster"


def decision(space: SearchSpace, history: History) -> SearchDecision:
    if BASELINE in history.failed:
        return SearchDecision()
    if not any(trial.rate for trial in history.of("explore") if not trial.setup):
        return SearchDecision(SearchStep("explore", []))
    explorer = Explorer(space, history)
    setups = explorer.next()
    begun = SearchDecision(untried=explorer.untried, needs_s=0 if setups else explorer.needs_s)
    if step := _blaming(space, history) or (SearchStep("explore", setups) if setups else None):
        return replace(begun, step=step, finalist=explorer.best)

    # One lucky run may have picked a finalist. Once its own rounds are known, another may promise more.
    ended: list[SearchDecision] = []
    judged: set[Setup] = set()
    while not (found := _follow(replace(begun, finalist=explorer.best, dropped=[]), space, history)).step:
        ended.append(found)
        judged |= {explorer.best, found.finalist}
        leader = max(ended, key=assured)
        later = history.of("weigh", "confirm")
        rounds = {trial.round for trial in later if trial.setup and trial.setup in judged}
        explorer = Explorer(space, history, [trial for trial in later if trial.round in rounds])
        bar = (leader.speedup.ratio if leader.speedup and leader.has_won else 1) * (1 + space.resolution)
        is_open = len(ended) < MOST_FINALISTS and explorer.best not in judged and explorer.promise > bar
        has_begun = any(trial.setup == explorer.best for trial in history.of("confirm"))
        if not (is_open and (has_begun or history.spent_s < space.budget_s)):
            return leader
    return found


def least_left_s(found: SearchDecision, space: SearchSpace, history: History) -> float:
    """Estimates the time to a confirmed answer, if nothing else were tried after the next round."""
    if not found.step:
        return 0
    prices = Prices(history.trials, space.slow)
    rounds = max(0, LOOKS[0] - len(history.ratios(found.finalist, BASELINE, "confirm")))
    rounds += found.finalist not in history.parity  # The two parity passes cost about as much as a round.
    next_s = (
        0 if found.step.stage in (None, "confirm") else sum(map(prices.of, [BASELINE, *found.step.setups]))
    )
    return next_s + max(1, rounds) * sum(map(prices.of, (BASELINE, found.finalist)))


def assured(found: SearchDecision) -> tuple[bool, float]:
    """Gives a key that ranks finalists by their intervals' low ends, or the noisiest would often lead."""
    return found.has_won, (found.speedup and found.speedup.low) or 0


def _follow(found: SearchDecision, space: SearchSpace, history: History) -> SearchDecision:
    """Takes its finalist through the stages after exploring."""
    earned: set[Change] = set()
    while found.finalist and not found.step:
        found.worths, found.step = {}, _checking(found.finalist, history)
        if found.step or not (idle := _weigh(found, space, history, earned)):
            break
        found.finalist -= {idle}
        found.dropped.append(idle)
    if found.finalist and not found.step:
        _confirm(found, space, history)
    return found


def _checking(setup: Setup, history: History) -> SearchStep | None:
    if setup not in history.tried:
        return SearchStep("weigh", [setup])
    return None if setup in history.parity else SearchStep(None, [setup])


def _blaming(space: SearchSpace, history: History) -> SearchStep | None:
    """Gives the next step in checking a failed set-up's changes one by one, until one fails parity too."""
    wrong = {setup for setup, has_held in history.parity.items() if not has_held}
    for setup in sorted(wrong, key=sorted):
        alone = [Setup([change]) for change in sorted(setup, key=lambda each: (each in space.slow, each))]
        for single in alone if wrong.isdisjoint(alone) else ():
            if (
                single in space.places
                and single not in history.failed
                and (step := _checking(single, history))
            ):
                return step
    return None


def _weigh(found: SearchDecision, space: SearchSpace, history: History, earned: set[Change]) -> Change | None:
    """Sets the worths, and the round that they need. Gives a change that is worth nothing.

    Those that have `earned` their place beside one that was dropped are not put in question again.
    """
    if len(finalist := found.finalist) == 1:  # confirming it weighs it
        return None
    ratios = {
        change: history.ratios(finalist, rest, "weigh")
        for change in sorted(finalist)
        if (rest := finalist - {change}) in space.places
        and rest not in history.failed
        and history.parity.get(rest, True)
    }
    found.worths = {
        change: _judged(each, space, _rounding(history, finalist, finalist - {change}))
        for change, each in ratios.items()
    }
    unsettled = [
        change
        for change, each in ratios.items()
        if len(each) < LOOKS[0] or (change not in earned and _needs_weighing(each, space))
    ]
    setups = [finalist, *(finalist - {change} for change in unsettled)]
    trials = history.of("explore", "weigh")
    round_s = sum(map(Prices(trials, space.slow).of, [BASELINE, *setups]))
    if history.parity_s + sum(trial.seconds for trial in trials) + round_s > WEIGHING_SHARE * space.budget_s:
        unsettled = []
    settled = [change for change in ratios if change not in unsettled and change not in earned]
    if idle := [change for change in settled if _is_idle(ratios[change], space)]:
        earned.update(change for change in settled if change not in idle)
        return min(idle, key=lambda change: statistics.geometric_mean(ratios[change]))
    found.step = SearchStep("weigh", setups) if unsettled else None
    return None


def _needs_weighing(ratios: list[float], space: SearchSpace) -> bool:
    if space.fixed_rounds or len(ratios) not in LOOKS:
        return len(ratios) < (space.fixed_rounds or NOISY_WEIGHINGS)
    found, (mean, error) = _judged(ratios, space), _mean_and_error(ratios)
    assert found
    if len(ratios) >= (NOISY_WEIGHINGS if error > space.resolution / 2 else WEIGHINGS):
        return False
    # Three rounds are too few to give up a change that is ahead at all.
    least = space.resolution / 2 if len(ratios) > LOOKS[0] else 0
    return found.verdict != "faster" and (mean > least or mean + 2 * error > space.resolution)


def _is_idle(ratios: list[float], space: SearchSpace) -> bool:
    """Says whether a change fails to lead by half the resolution, or by its standard error."""
    if len(ratios) < LOOKS[0]:
        return False
    mean, error = _mean_and_error(ratios)
    return mean < max(space.resolution / 2, error)


def _mean_and_error(ratios: list[float]) -> tuple[float, float]:
    logs = list(map(math.log, ratios))
    return statistics.fmean(logs), statistics.stdev(logs) / math.sqrt(len(logs))


def _confirm(found: SearchDecision, space: SearchSpace, history: History) -> None:
    ratios = history.ratios(found.finalist, BASELINE, "confirm")
    rounding, doubt = _rounding(history, found.finalist, BASELINE), history.doubt.get(found.finalist, 0)
    found.speedup = (speedup := _judged(ratios, space, rounding, doubt)) and replace(speedup, is_fresh=True)
    if len(found.finalist) == 1:
        found.worths = dict.fromkeys(found.finalist, found.speedup)
    if space.fixed_rounds:
        goes_on = len(ratios) < space.fixed_rounds
    else:
        looked = _judged(ratios[: last_look(len(ratios))], space, rounding, doubt)
        is_constant = bool(history.rounding.get(found.finalist) and history.rounding.get(BASELINE))
        round_s = sum(map(Prices(history.trials, space.slow).of, (BASELINE, found.finalist)))
        most = space.most_rounds if history.spent_s + round_s < space.budget_s else LOOKS[0]
        # A finalist was picked for looking fast, so it takes a second look to settle it.
        goes_on = needs_another_round(looked, len(ratios), most, is_constant, least=LOOKS[1])
    found.step = SearchStep("confirm", [found.finalist]) if goes_on else None


def _rounding(history: History, *setups: Setup) -> float:
    return sum(history.rounding.get(setup, 0) for setup in setups)


def _judged(ratios: list[float], space: SearchSpace, rounding: float = 0, doubt: float = 0) -> Speedup | None:
    alpha = ALPHA if space.fixed_rounds else ALPHA_OF_A_LOOK
    test = TestConfig(space.resolution, alpha, rounding=rounding, doubt=doubt)
    return paired(ratios, test) if len(ratios) > 1 else None
