"""Made-up profiles and logs."""

import json
from pathlib import Path


def write_trace(name, kernels, step_us=None, steps=1):
    """`kernels` are one step's (name, start, duration, stream), in microseconds."""
    events = []
    for step in range(steps):
        origin = 1000 + step * (step_us or 0)
        if step_us:
            events.append(("user_annotation", f"ProfilerStep#{step}", origin, step_us, 1))
        events += [
            ("kernel", kernel, origin + start, length, stream) for kernel, start, length, stream in kernels
        ]
    keys = ("cat", "name", "ts", "dur", "tid")
    trace = [{"ph": "X", "pid": 0, **dict(zip(keys, event, strict=True))} for event in events]
    Path(name).write_text(json.dumps({"traceEvents": trace}))
    return name


def write_dllogger(name, step_s, samples_per_s=None):
    lines = [
        f"DLL 2024-01-01 00:00:{step * step_s:09.6f} - Training Epoch: 0 Training Iteration: {step}  "
        f"average_loss : {11 - step}  learning_rate : 0.1 "
        for step in range(1, 6)
    ]
    if samples_per_s:
        lines.append(f"DLL 2024-01-01 00:01:00.000000 -  training_sequences_per_second : {samples_per_s} ")
    Path(name).write_text("\n".join([*lines, ""]))
    return name


def launching(calls, steps=0, idle_us=0):
    """The events of one step's (operator, shapes, kernel, microseconds), which run one after the other."""
    events, now = [], 1000
    for step in range(steps or 1):
        began, now = now, now + idle_us
        for operator, shapes, kernel, length in calls:
            said = {"correlation": len(events) + 1}
            events += [
                ("cpu_op", operator, now, 0.9, {"Input Dims": shapes}),
                ("cpu_op", "aten::empty", now + 0.1, 0.1, {}),
                ("cuda_runtime", "cudaLaunchKernel", now + 0.5, 0.1, said),
                ("kernel", kernel, now + 1, length, said),
            ]
            now += length
        events += [("user_annotation", f"ProfilerStep#{step}", began, now - began, {})] * bool(steps)
    keys = ("cat", "name", "ts", "dur", "args")
    return [{"ph": "X", "pid": 0, "tid": 1, **dict(zip(keys, event, strict=True))} for event in events]
