"""Turns an audio file into Kaldi's 80-bin log filter banks."""

import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

MELS = 80
RATE = 16_000
FRAMES_PER_S = 100
DITHER = 0.1

Frames = NDArray[np.float32]
"""[frames, MELS]"""


def subsampled(length: int) -> int:
    """Gives the length that is left after two 3-wide convolutions of stride 2."""
    return ((length - 1) // 2 - 1) // 2


def from_file(path: Path, max_seconds: float) -> Frames | str:
    """Gives an audio file's filter banks, or the reason why it has none."""
    import soundfile
    import soxr

    if not path.is_file():
        return "the file is missing"
    if not path.stat().st_size:
        return "the file is empty"
    try:
        with path.open("rb") as stream, soundfile.SoundFile(stream) as file:
            if (seconds := file.frames / file.samplerate) > max_seconds:
                return f"it lasts {seconds:.0f} s, and `max_seconds` is {max_seconds:g}"
            samples, rate = file.read(dtype="float32", always_2d=True).mean(1), file.samplerate
    except (soundfile.LibsndfileError, OSError) as error:
        return f"unreadable: {getattr(error, 'error_string', error)}"
    if not np.isfinite(samples).all():
        return "it holds samples that are not finite"
    frames = from_samples(samples if rate == RATE else soxr.resample(samples, rate, RATE))
    return frames if subsampled(len(frames)) >= 1 else f"too short: {1000 * seconds:.0f} ms"


def from_samples(samples: NDArray[np.float32]) -> Frames:
    """Gives the filter banks of 16 kHz samples in [-1, 1]. Like the recipe, it keeps Kaldi's defaults."""
    import kaldi_native_fbank

    options = kaldi_native_fbank.FbankOptions()
    options.mel_opts.num_bins = MELS
    # The dither is added here instead, where it can be seeded.
    options.frame_opts.dither = 0
    noise = np.random.default_rng(zlib.crc32(samples.tobytes())).standard_normal(len(samples), np.float32)
    bank = kaldi_native_fbank.OnlineFbank(options)
    bank.accept_waveform(RATE, (32768 * samples + DITHER * noise).tolist())
    bank.input_finished()
    return np.array([bank.get_frame(index) for index in range(bank.num_frames_ready)], np.float32).reshape(
        -1, MELS
    )
