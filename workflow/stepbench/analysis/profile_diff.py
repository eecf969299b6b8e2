"""Finds what changed between any two profiles, whose kernels need not have the same names."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from msgspec.structs import replace

from stepbench.analysis.breakdown import Breakdown, of_profiles
from stepbench.analysis.stragglers import Straggler, straggler
from stepbench.readers.categories import Categories
from stepbench.records import Profile


class Change(NamedTuple):
    name: str
    category: str
    old_ns: float
    new_ns: float
    matched_by: Literal["name", "operator", "category", "nothing"] = "name"
    old_names: tuple[str, ...] = ()
    new_names: tuple[str, ...] = ()
    """These two name the kernels behind a change that groups several."""

    @property
    def change_ns(self) -> float:
        """Gives the difference, without the residue that sums of floats leave."""
        return round(self.new_ns - self.old_ns, 3) or 0.0

    @property
    def before_ms(self) -> float:
        return self.old_ns / 1e6

    @property
    def after_ms(self) -> float:
        return self.new_ns / 1e6

    @property
    def change_ms(self) -> float:
        return self.change_ns / 1e6


@dataclass(frozen=True)
class Side:
    name: str
    profiles: list[Profile]
    straggler: Straggler | None

    @property
    def ranks(self) -> int:
        return len({profile.rank for profile in self.profiles})

    @property
    def steps(self) -> int | None:
        return self.profiles[0].steps if all(profile.steps for profile in self.profiles) else None


@dataclass(frozen=True)
class Diff:
    """Holds mean changes over devices, and over steps if both sides have them. The largest come first."""

    old: Side
    new: Side
    is_per_step: bool
    kernels: list[Change]
    categories: list[Change]
    timeline: list[Change]
    """The changes of the span and its parts. It is empty unless both sides have a timeline."""
    warnings: list[str]

    @property
    def total(self) -> Change:
        times = sum(each.old_ns for each in self.categories), sum(each.new_ns for each in self.categories)
        return Change("all kernels", "", *times)


class _Times:
    """Holds one side's times, in nanoseconds."""

    def __init__(self, profiles: list[Profile], categories: Categories, is_per_step: bool) -> None:
        self.parts = defaultdict[str, float](float)
        self.launched = defaultdict[str, defaultdict[str, float]](lambda: defaultdict(float))
        """Holds the time by operator and shape, and then by kernel."""
        whole = profiles if is_per_step else [replace(each, steps=None) for each in profiles]
        self.breakdown = of_profiles("", whole, categories)
        self.category = {kernel.name: kernel.category for kernel in self.breakdown.kernels}
        self.kernels = defaultdict[str, float](float)
        for kernel in self.breakdown.kernels:
            self.kernels[kernel.name] += 1e6 * kernel.ms
        devices = sum(profile.devices for profile in profiles)
        for profile in profiles:
            steps = profile.steps if profile.steps and is_per_step else 1
            for each in (each for each in profile.launched if each.shapes):
                self.launched[f"{each.operator} {each.shapes}"][each.kernel] += (
                    each.total_ns / steps / devices
                )
            if profile.timeline and all(each.timeline for each in profiles):
                parts = {"span": profile.timeline.span_ns} | profile.timeline.parts()
                # Before the first kernel, as while the first batch loads, the device is idle too.
                edges_ns = max(0, 1e6 * (profile.step_ms or 0) * (profile.steps or 0) - parts["span"])
                for part, time_ns in parts.items():
                    self.parts[part] += (
                        (time_ns + (edges_ns if part in ("span", "idle") else 0)) / steps / len(profiles)
                    )

    def by_category(self, kernels: dict[str, float]) -> dict[str, dict[str, float]]:
        found = defaultdict[str, dict[str, float]](dict)
        for name, time_ns in kernels.items():
            found[self.category[name]][name] = time_ns
        return found


def by_kernel(old: Breakdown, new: Breakdown) -> list[Change]:
    """Matches kernels by their names alone, as suits two points on one machine."""
    before, after = ({(each.name, each.category): each.ms for each in side.kernels} for side in (old, new))
    return largest_first(
        Change(*key, 1e6 * before.get(key, 0), 1e6 * after.get(key, 0)) for key in before | after
    )


def by_work(old: Breakdown, new: Breakdown, categories: Categories) -> list[Change]:
    """Matches kernels as `diff` does, since another device or library gives the same work another name."""
    before, after = (_Times(side.profiles, categories, side.is_per_step) for side in (old, new))
    return largest_first(_matched(before, after))


def by_category(old: Breakdown, new: Breakdown) -> list[Change]:
    before, after = old.by_category(), new.by_category()
    return largest_first(
        Change(name, name, 1e6 * before.get(name, 0), 1e6 * after.get(name, 0)) for name in before | after
    )


def diff(old: tuple[str, list[Profile]], new: tuple[str, list[Profile]], categories: Categories) -> Diff:
    # A table of kernels alone has left the copies out.
    if any(not (each.copies or each.timeline or each.on_cpu) for _, own in (old, new) for each in own):
        old, new = ((name, list(map(_without_copies, own))) for name, own in (old, new))
    sides = [Side(name, profiles, straggler(profiles, categories)) for name, profiles in (old, new)]
    is_per_step = all(side.steps for side in sides)
    before, after = (_Times(side.profiles, categories, is_per_step) for side in sides)
    parts = [
        Change(part, "", round(time_ns), round(after.parts[part]))
        for part, time_ns in before.parts.items()
        if after.parts
    ]
    return Diff(
        sides[0],
        sides[1],
        is_per_step,
        largest_first(_matched(before, after)),
        [
            each._replace(old_ns=round(each.old_ns), new_ns=round(each.new_ns))
            for each in by_category(before.breakdown, after.breakdown)
        ],
        parts,
        list(dict.fromkeys(_warnings(sides, is_per_step, bool(parts)))),
    )


def _without_copies(profile: Profile) -> Profile:
    note = ["its copies are left out, since the other side lists none"] if profile.copies else []
    return replace(profile, copies=[], notes=profile.notes + note)


def _matched(old: _Times, new: _Times) -> Iterator[Change]:
    """Matches kernels by an operator whose kernels differ, by name, or by category. No time counts twice."""
    left = dict(old.kernels), dict(new.kernels)
    for operator in (operator for operator in old.launched if operator in new.launched):
        ran = old.launched[operator], new.launched[operator]
        if ran[0].keys() != ran[1].keys():
            yield _group(operator, old.category[_longest_first(ran[0])[0]], "operator", *ran)
            for rest, taken in zip(left, ran, strict=True):
                for name, time_ns in taken.items():
                    rest[name] -= time_ns
    left = (
        {k: ns for k, ns in left[0].items() if ns >= 0.5},
        {k: ns for k, ns in left[1].items() if ns >= 0.5},
    )
    for name in [name for name in left[0] if name in left[1]]:
        yield Change(name, new.category[name], round(left[0].pop(name)), round(left[1].pop(name)))
    gone, come = old.by_category(left[0]), new.by_category(left[1])
    for category in {**gone, **come}:
        if category in gone and category in come:
            yield _group(
                f"{category}, under other names", category, "category", gone[category], come[category]
            )
            continue
        yield from (
            Change(name, category, round(ns), 0, "nothing") for name, ns in gone.get(category, {}).items()
        )
        yield from (
            Change(name, category, 0, round(ns), "nothing") for name, ns in come.get(category, {}).items()
        )


def _group(
    name: str,
    category: str,
    how: Literal["operator", "category"],
    old: dict[str, float],
    new: dict[str, float],
) -> Change:
    times = round(sum(old.values())), round(sum(new.values()))
    return Change(name, category, *times, how, _longest_first(old), _longest_first(new))


def _longest_first(kernels: dict[str, float]) -> tuple[str, ...]:
    return tuple(sorted(kernels, key=lambda name: -kernels[name]))


def largest_first(changes: Iterable[Change]) -> list[Change]:
    return sorted(changes, key=lambda each: (-abs(each.change_ns), -each.old_ns, each.name))


def _warnings(sides: list[Side], is_per_step: bool, has_timelines: bool) -> Iterator[str]:
    if not is_per_step:
        unknown = " and ".join(side.name for side in sides if not side.steps)
        yield (
            f"No steps were found in {unknown}, so this compares totals, which is fair only for equal work. "
            "--old-steps and --new-steps give their number."
        )
    if len({profile.on_cpu for side in sides for profile in side.profiles}) > 1:
        yield "One holds a CPU's operators, and the other a GPU's kernels."
    elif not has_timelines:
        yield "Idle time and exposed communication need a GPU's timeline on both sides."
    for side in sides:
        if 1 < side.ranks < (whole := max(profile.world_size or 0 for profile in side.profiles)):
            yield f"{side.name} has {side.ranks} of {whole} ranks, so the slowest may be missing."
        if len(devices := sorted({profile.device for profile in side.profiles} - {""})) > 1:
            yield f"{side.name} mixes files from {' and '.join(devices)}, which may not be ranks of one job."
        notes = Counter(note for profile in side.profiles for note in profile.notes)
        yield from (f"{side.name}: {note}." for note, _ in notes.most_common(8))
