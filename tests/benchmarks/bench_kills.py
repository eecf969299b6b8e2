"""Sweeps that are killed a thousand times. tests/support/nights.py has what must hold after each kill."""

import itertools
import random
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, as_completed

import checkpoints
import nights

COUNTS = {"training": 60, "script": 120, "bisection": 200, "rounds": 220, "search": 220, "drift": 180}


def bench_kills():
    seed, struck = random.randrange(10**6), Counter()
    yield f"seed {seed}"
    # More than the cores, since a sweep that is told to stop mostly waits.
    with ProcessPoolExecutor(3) as pool:
        scenes = {pool.submit(nights.kills, *each, random.Random(seed)): each[0] for each in COUNTS.items()}
        for scene in as_completed(scenes):
            name = scenes[scene]
            if fault := scene.exception():
                yield f"{name} failed, and the other scenes go on: {fault!r}"
                continue
            struck += scene.result()
            yield f"{name}: {scene.result().total()} kills, and every sweep ended as an undisturbed one"
    for place, what in enumerate(("signal", "victim", "rule at work")):
        yield f"{struck.total()} by {what}: {dict(Counter(hit[place] for hit in struck.elements()))}"
    for scene in scenes:
        scene.result()


def bench_kills_among_checkpoints():
    """tests/support/checkpoints.py has what must hold."""
    yield f"seed {(seed := random.randrange(10**6))}"
    commands = (checkpoints.tune, checkpoints.bisect, checkpoints.ab)
    with ProcessPoolExecutor(2) as pool:
        scenes = {
            pool.submit(checkpoints.kills, library, command, 4, random.Random(seed + place)): (
                library,
                command,
            )
            for place, (command, library) in enumerate(itertools.product(commands, ("trainer", "lightning")))
        }
        for scene in as_completed(scenes):
            name = f"{scenes[scene][1].__name__} on {scenes[scene][0]}"
            if fault := scene.exception():
                yield f"{name} failed, and the other scenes go on: {fault!r}"
                continue
            struck, looks = scene.result()
            yield f"{name}: {struck.total()} kills, and the folder was the same at each of {looks} looks"
    for scene in scenes:
        scene.result()
