# ruff: noqa: E501
"""Made-up logs of trainers that have no reader of their own. They take the `Step`s of `trainers`."""

import json
import struct
from datetime import datetime, timedelta

import google_crc32c

from trainers import BATCH, EVALUATION_S, LENGTH, TOKENS, bar

EPOCH, START_S = 15, 1_767_225_600


def dated(step, pattern, later_s=0):
    """The run passes midnight and the new year."""
    return f"{datetime(2025, 12, 31, 23, 58) + timedelta(seconds=step.wall_s + later_s):{pattern}}"


def place(step):
    return divmod(step.number - 1, EPOCH)


def detectron2(taken):
    yield f"  IMS_PER_BATCH: {BATCH}"
    for step in taken:
        yield f"[{dated(step, '%m/%d %H:%M:%S')}] d2.utils.events INFO:  eta: 0:14:11  iter: {step.number}  total_loss: {step.loss}  loss_ce: 1.1    time: 2.0000  last_time: 2.1  data_time: 0.0037   lr: 1e-07  max_mem: 15545M"
        if step.is_evaluated:
            yield f"[{dated(step, '%m/%d %H:%M:%S', 50)}] d2.evaluation.evaluator INFO: Inference done 11/500. Total: 0.1 s/iter. ETA=0:00:49"


def mmengine(taken):
    for step in taken:
        epoch, done = place(step)
        yield f"{dated(step, '%Y/%m/%d %H:%M:%S')} - mmengine - INFO - Epoch(train)  [{epoch + 1}][{done + 1:3}/{EPOCH}]  lr: 1.0000e-02  eta: 2 days, 7:32:05  time: {step.own_s:.4f}  data_time: 0.0040  memory: 2581  loss: {step.loss}"
        if step.is_evaluated:
            yield f"{dated(step, '%Y/%m/%d %H:%M:%S', 99)} - mmengine - INFO - Epoch(val) [{epoch + 1}][ 5/50]    eta: 0:00:03  time: 0.1  data_time: 0.01  loss: 3.0"


def masked_autoencoder(taken):
    yield f"effective batch size: {BATCH}"
    for step in taken:
        epoch, done = place(step)
        yield f"[{dated(step, '%H:%M:%S.%f')}] Epoch: [{epoch}]  [{done:2}/{EPOCH}]  eta: 0:01:02  lr: 0.000001  loss: {step.loss} (9.0128)  time: {step.own_s:.4f}  data: 0.0002  max mem: 2606"
        if step.is_evaluated:
            yield f"[{dated(step, '%H:%M:%S.%f', 3)}] Test:  [ 0/79]  eta: 0:02:01  loss: 0.8 (0.8)  time: 0.2  data: 0.1"


def verl(taken):
    for step in taken:
        testing = (
            f" - timing_s/testing:{EVALUATION_S + step.number / 1000} - val-core/gsm8k/reward/mean@1:np.float64(0.{step.number})"
            * step.is_evaluated
        )
        yield f"(TaskRunner pid=42) step:{step.number} - actor/pg_loss:np.float64({step.loss}) - actor/lr:1e-06 - training/global_step:{step.number} - training/epoch:0{testing} - timing_s/gen:1.1 - timing_s/step:{step.own_s + EVALUATION_S * step.is_evaluated:.3f} - perf/total_num_tokens:{TOKENS} - perf/throughput:812.5"


def own_loop(taken):
    yield f"global_batch_size={BATCH}, seq_len={LENGTH}, max_seq_len=99"
    for step in taken:
        yield f"INFO step {step.number}/9999 | train loss {step.loss} | elapsed {timedelta(seconds=step.wall_s)} | eta 1:02:03"
        if step.is_evaluated:
            yield f"INFO step {step.number}/9999 | val loss {step.loss}"


def _epochs_by_bar(taken, draw, evaluation):
    began_s = 0
    for step in taken:
        epoch, done = place(step)
        began_s = began_s if done else step.wall_s - step.own_s
        yield draw(epoch + 1, done + 1, step.wall_s - began_s, step.loss)
        if step.is_evaluated:
            yield from map(evaluation, range(1, 4))


def ultralytics(taken):
    def draw(epoch, done, seconds, loss):
        clock = f"{seconds:.1f}s" if seconds < 60 else f"{seconds // 60}:{seconds % 60:02}"
        return f"       {epoch}/50      8.37G     {loss}      2.798         54        640: {100 * done // EPOCH}% ━━━━━━━╸──── {done}/{EPOCH} 1.4s/it {clock}<39.2s"

    yield "      Epoch    GPU_mem   box_loss   cls_loss  Instances       Size"
    yield from _epochs_by_bar(
        taken, draw, "   Class     Images      mAP50: 25% ━━━───────── {0}/3 7.4s/it {0}0.0s<22.1s".format
    )


def bare_tqdm(taken):
    yield from (f"Loading data: {bar(n, 9, 100 * n)}]" for n in range(10))
    yield from _epochs_by_bar(
        taken,
        lambda epoch, done, seconds, loss: f"{bar(done, EPOCH, seconds)}, loss={loss}]",
        lambda n: f"{bar(n, 3, n)}]",
    )


def llama_factory(taken):
    for step in taken:
        for values, later_s in [
            ({"loss": step.loss, "lr": 1e-4}, 0),
            ({"eval_loss": step.loss}, EVALUATION_S),
        ][: 1 + step.is_evaluated]:
            elapsed = str(timedelta(seconds=step.wall_s + later_s))
            yield json.dumps(
                {
                    "current_steps": step.number,
                    "total_steps": 9999,
                    **values,
                    "epoch": step.number / 7,
                    "elapsed_time": elapsed,
                    "remaining_time": "0:16:09",
                    "total_tokens": TOKENS * step.number,
                }
            )


def wandb_export(taken):
    yield '"_step","trainer/global_step","_runtime","_timestamp","train/loss","val/loss"'
    for calls, step in enumerate(taken):
        yield f"{3 * calls},{step.number},{step.wall_s + 0.5},{START_S + step.wall_s + 0.5},{step.loss},"
        if step.is_evaluated:
            yield f"{3 * calls + 1},{step.number},{step.wall_s + 99.5},{START_S + step.wall_s + 99.5},,{step.loss}"


def mlflow_export(taken):
    yield "run_id,key,value,step,timestamp"
    for key in ("accuracy", "train_loss"):
        yield from (
            f"0af3,{key},{step.loss},{step.number},{1000 * (START_S + step.wall_s)}" for step in taken
        )


def mlflow_file(taken):
    yield from (f"{1000 * (START_S + step.wall_s)} {step.loss} {step.number}" for step in taken)


CONSOLE = [detectron2, mmengine, masked_autoencoder, verl, own_loop, ultralytics, bare_tqdm]
EVERY = [*CONSOLE, llama_factory, wandb_export, mlflow_export, mlflow_file]
WITH_SAMPLES = {detectron2, masked_autoencoder, own_loop}
WITH_TOKENS = {verl, own_loop, llama_factory}
WITHOUT_A_WHOLE_RATE = {verl, ultralytics, bare_tqdm}


def event_file(taken, loss="train/loss", others=()):
    """Writes the bytes by hand, after TensorFlow's event.proto and its description of TFRecord."""

    def varint(number):
        return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)

    def nested(key, content):
        return bytes([key]) + varint(len(content)) + content

    def checked(content):
        crc = google_crc32c.value(content)
        return content + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)

    def event(seconds, number, tag, value):
        summary = nested(0x2A, nested(0x0A, nested(0x0A, tag.encode()) + value))
        record = b"\x09" + struct.pack("<d", START_S + seconds) + b"\x10" + varint(number) + summary
        return checked(struct.pack("<Q", len(record))) + checked(record)

    settings = json.dumps({"per_device_train_batch_size": 16, "gradient_accumulation_steps": 4}).encode()
    events = [event(0, 0, "args/text_summary", nested(0x42, b"\x08\x07" + nested(0x42, settings)))]
    for step in taken:
        as_a_tensor = nested(0x42, b"\x08\x01" + nested(0x2A, struct.pack("<f", step.loss)))
        events.append(event(step.wall_s, step.number, loss, as_a_tensor))
        events += [event(step.wall_s, step.number, tag, as_a_tensor) for tag in others]
        events.append(event(step.wall_s, step.number // EPOCH, "by_epoch", b"\x15" + struct.pack("<f", 1)))
        if step.is_evaluated:
            events.append(
                event(step.wall_s + 99, step.number, "eval/loss", b"\x15" + struct.pack("<f", step.loss))
            )
    return b"".join(events)
