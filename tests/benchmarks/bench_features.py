"""Speed and memory of feature extraction."""

import sys
from pathlib import Path

import soundfile
import soxr
from PIL import Image

import engines
from measuring import cost, seconds_of
from stepbench import records
from stepbench.data import speech, text, tokenizer
from stepbench.hardware.machine import probe
from stepbench.store import Store
from sweeps import plan_experiment

# In a process of its own, which has no torch in its memory.
EXTRACT = """
from pathlib import Path
from stepbench import records
from stepbench.data.extraction import extract_part
from stepbench.store import Store
plan = records.load(Path("plan.json"), records.Plan)
extract_part(plan, *plan.features.values(), {part}, Store(), plan.machine.threads)
"""


def extraction_costs(workload, dataset, threads=None):
    """Of each part."""
    plan = plan_experiment(workload, probe(threads), datasets={"d": dataset}, settings={"data": "d"})
    records.save(Path("plan.json"), plan)
    (features,) = plan.features.values()
    return [cost([sys.executable, "-c", EXTRACT.format(part=part)]) for part in range(features.parts)]


def bench_text_extraction():
    prose = "\n\n".join(text._sample_documents()) + "\n\n"
    tokenizer.fitted([prose]).save("tokenizer.json")
    for megabytes in (10, 100):
        Path("corpus.txt").write_text(prose * (megabytes * 10**6 // len(prose)))
        (found,) = extraction_costs(
            "bert", {"kind": "text", "path": "corpus.txt", "tokenizer": "tokenizer.json"}
        )
        yield f"{megabytes} MB in {found.seconds:.0f} s and {found.peak_mb:.0f} MiB"


def bench_image_extraction_and_loading():
    Image.effect_mandelbrot((500, 375), (-2, -1, 1, 1), 50).convert("RGB").save("picture.jpg")
    for count in (2_000, 20_000):
        for number in range(count):
            Path(f"{count}/{number % 10}").mkdir(parents=True, exist_ok=True)
            Path(f"{count}/{number % 10}/{number}.JPEG").hardlink_to("picture.jpg")
        parts = extraction_costs("dit", {"kind": "images", "path": str(count), "encoder": "pixels"})
        seconds, peak = sum(part.seconds for part in parts), max(part.peak_mb for part in parts)
        yield f"{count} images in {seconds:.0f} s and {peak:.0f} MiB (target: within 20% of each other)"

    features = Store().features(next(iter(records.load(Path("plan.json"), records.Plan).features)))
    batches = engines.task("dit", features, batch=32).batches()
    seconds = seconds_of(lambda: [next(batches) and None for _ in range(2000)])
    yield f"the loader gives {2000 * 32 / seconds:,.0f} latents/s at batch 32, on one core (target: 20,000)"


def bench_speech_extraction_and_data_wait():
    samples, _ = soundfile.read(speech.SAMPLE.with_name("15.flac"))
    soundfile.write("clip.wav", soxr.resample(samples, 8000, 16000), 16000)
    for count in (500, 5000):
        Path("m.csv").write_text("clip.wav,a short transcript\n" * count)
        (part,) = extraction_costs("conformer", {"kind": "speech", "path": "m.csv"}, threads=1)
        audio_s = count * len(samples) / 8000
        speed = f"{audio_s / part.seconds:.0f}x real time per core (target: 200x)"
        yield f"{audio_s / 3600:.1f} h at {speed}, in {part.peak_mb:.0f} MiB"

    features = Store().features(next(iter(records.load(Path("plan.json"), records.Plan).features)))
    trainer = engines.trainer("conformer", features, model="aishell", batch=16)
    trainer.step()
    window = engines.timed(trainer, 3, engines.CPU)
    share = window.data_wait_s / window.window_s
    yield f"data wait is {share:.2%} of the aishell step, without loader workers (target: 2%)"
