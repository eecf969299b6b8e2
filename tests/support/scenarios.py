"""Short training loops, each in a fork of this process. It prints what the hooks saw of each."""

import contextlib
import dataclasses
import io
import json
import os
import sys
import time
import traceback

import torch
import torch._dynamo.testing
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

from stepbench.worker.attach import hooks
from stepbench.worker.attach.imports import Imports
from stepbench.worker.attach.watcher import Watcher
from stepbench.worker.channel import LauncherChannel

STEPS, BATCH = 4, 6
SCENARIOS, OWN_LOSSES = {}, []


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


class Net(nn.Module):
    def __init__(self, inputs=8, outputs=8, recomputes=None):
        super().__init__()
        self.first, self.second, self.recomputes = nn.Linear(inputs, 8), nn.Linear(8, outputs), recomputes

    def forward(self, x):
        if self.recomputes is None:
            return self.second(self.first(x).tanh())
        return checkpoint(self.second, self.first(x).tanh(), use_reentrant=self.recomputes)


def batch():
    return torch.randn(BATCH, 8)


def train(model=None, optimizers=None, micro_batches=1, call=None, after=None):
    model = Net() if model is None else model
    optimizers = optimizers or [torch.optim.AdamW(model.parameters())]
    for step in range(STEPS):
        OWN_LOSSES.append(0)
        for _ in range(micro_batches):
            loss = (call or model)(batch()).square().mean() / micro_batches
            loss.backward()
            OWN_LOSSES[-1] += loss.item()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        if after:
            after(model, step)


scenario(train)


@scenario
def accumulation():
    train(micro_batches=3)


@scenario
def reentrant_checkpointing():
    train(Net(recomputes=True))


@scenario
def checkpointing():
    train(Net(recomputes=False))


@scenario
def checkpointing_around_the_model():
    model = Net()
    train(model, call=lambda x: checkpoint(model, x.requires_grad_(), use_reentrant=True))


@scenario
def two_optimizers():
    model = Net()
    train(
        model, [torch.optim.SGD(model.first.parameters(), 0.1), torch.optim.AdamW(model.second.parameters())]
    )


@scenario
def subclass():
    class Own(torch.optim.SGD):
        def step(self):
            return super().step()

    model = Net()
    torch.optim.SGD(model.parameters(), 0.1)  # which makes torch hook the parent's step too
    train(model, [Own(model.parameters(), 0.1)])


@scenario
def step_before_training():
    (optimizer := torch.optim.SGD((model := Net()).parameters(), 0.1)).step()
    train(model, [optimizer])


@scenario
def layers_called_one_by_one():
    model = Net()
    train(model, call=model.forward)


@scenario
def keyword_arguments():
    class Keyed(Net):
        def forward(self, scale, inputs):
            return super().forward(inputs["x"]) * scale

    model = Keyed()
    train(model, call=lambda x: model(scale=torch.tensor(2.0), inputs={"x": x}))


@scenario
def frozen_encoder():
    encoder, model = nn.Linear(8, 8).requires_grad_(False).eval(), Net()
    train(model, call=lambda x: model(encoder(x.repeat(5, 1))[:BATCH]))


@scenario
def teacher():
    frozen, model = Net().eval(), Net()
    train(model, call=lambda x: model(x) - torch.no_grad()(frozen)(x))


@scenario
def closure():
    optimizer = torch.optim.SGD((model := Net()).parameters(), 0.1)

    def evaluate():
        optimizer.zero_grad()
        (loss := model(batch()).square().mean()).backward()
        OWN_LOSSES.append(loss.item())
        return loss

    for _ in range(STEPS):
        optimizer.step(closure=evaluate)


@scenario
def gan(without_gradients=False):
    maker, judge = Net(3, 8), Net(8, 1)
    of_maker, of_judge = (torch.optim.Adam(each.parameters()) for each in (maker, judge))
    for _ in range(STEPS):
        (real := F.softplus(-judge(batch())).mean()).backward()
        with torch.set_grad_enabled(not without_gradients):
            fakes = maker(torch.randn(BATCH, 3))
        (fake := F.softplus(judge(fakes.detach())).mean()).backward()
        of_judge.step()
        OWN_LOSSES.append(real.item() + fake.item())
        F.softplus(-judge(maker(torch.randn(BATCH, 3)))).mean().backward()
        of_maker.step()


@scenario
def gan_without_gradients():
    gan(without_gradients=True)


@scenario
def line_search():
    optimizer = torch.optim.LBFGS((model := Net()).parameters(), max_iter=3)
    x = batch()

    def evaluate():
        optimizer.zero_grad()
        (loss := model(x).square().mean()).backward()
        return loss

    OWN_LOSSES.extend(optimizer.step(evaluate).item() for _ in range(STEPS))


@scenario
def two_calls_for_a_pass():
    model = Net()
    train(model, call=lambda x: model(x) + model(batch()))


def scaled(fused):
    optimizer = torch.optim.AdamW((model := Net()).parameters(), fused=fused)
    scaler = torch.amp.GradScaler("cpu")
    for step in range(STEPS):
        loss = model(batch()).square().mean()
        scaler.scale(loss).backward()
        model.first.bias.grad[0] += torch.inf if step == 1 else 0
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        OWN_LOSSES.append(loss.item())


SCENARIOS |= {"loss_scale": lambda: scaled(None), "fused_loss_scale": lambda: scaled(True)}


@scenario
def sequence_first():
    class Reader(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm = nn.LSTM(8, 8)

        def forward(self, x):
            return self.lstm(x)[0]

    model, rows = Reader(), iter(DataLoader(TensorDataset(torch.randn(STEPS * BATCH, 50, 8)), BATCH))
    train(model, call=lambda _: model(next(rows)[0].transpose(0, 1)))


@scenario
def evaluates_and_saves():
    def after(model, step):
        if step == 0:
            with torch.no_grad():
                model.eval()(torch.randn(100, 8))
                time.sleep(0.05)
                model(torch.randn(100, 8))
            model.train()
        if step == 1:
            torch.save(model.state_dict(), io.BytesIO())

    train(after=after)


@scenario
def slow_loader():
    class Slow(TensorDataset):
        def __getitem__(self, index):
            time.sleep(0.01)
            return super().__getitem__(index)

    model, rows = Net(), iter(DataLoader(Slow(torch.randn(STEPS * BATCH, 8)), BATCH))
    train(model, call=lambda _: model(next(rows)[0]))


COUNTER = torch._dynamo.testing.CompileCounter()


def compiled(function, **options):
    return torch.compile(function, backend=COUNTER, **options)


@scenario
def compiled_model():
    train(compiled(Net(), fullgraph=True))


@scenario
def compiled_in_place():
    (model := Net()).compile(backend=COUNTER, fullgraph=True)
    train(model)


@scenario
def compiled_sequential():
    train(compiled(nn.Sequential(Net(), Net()), fullgraph=True))


@scenario
def compiled_blocks():
    train(nn.Sequential(*(compiled(Net()) for _ in range(3))))


@scenario
def compiled_with_a_break():
    class Broken(Net):
        def forward(self, x):
            x = self.first(x)
            torch._dynamo.graph_break()
            return self.second(x)

    train(compiled(nn.Sequential(Broken(), Net())))


@scenario
def compiled_loss():
    model = Net()
    train(model, call=compiled(lambda x: model(x).sin(), fullgraph=True))


@scenario
def compiled_optimizer():
    optimizer = torch.optim.AdamW((model := Net()).parameters())
    optimizer.step = compiled(optimizer.step)
    train(model, [optimizer])


class Plain(torch.optim.Optimizer):
    """Unlike torch's own, it breaks no graph."""

    def __init__(self, parameters):
        super().__init__(parameters, {})

    @torch.no_grad()
    def step(self):
        for parameter in self.param_groups[0]["params"]:
            parameter.sub_(0.1 * parameter.grad)


@scenario
def compiled_update_without_a_break():
    optimizer = Plain((model := Net()).parameters())
    step = optimizer.step
    optimizer.step = compiled(lambda: step())
    train(model, [optimizer])


@scenario
def compiled_whole_step():
    optimizer = torch.optim.AdamW((model := Net()).parameters())

    @torch.compile(backend=COUNTER)
    def step(x):
        (loss := model(x).square().mean()).backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    OWN_LOSSES.extend(step(batch()).item() for _ in range(STEPS))


@scenario
def stepped_by_group():
    model = Net()
    optimizer = torch.optim.SGD([{"params": each.parameters()} for each in (model.first, model.second)], 0.1)
    groups = optimizer.param_groups
    for _ in range(STEPS):
        (loss := model(batch()).square().mean()).backward()
        for group in groups:
            optimizer.param_groups = [group]
            optimizer.step()
        optimizer.param_groups = groups
        optimizer.zero_grad()
        OWN_LOSSES.append(loss.item())


def updated_by_hand(micro_batches, **clearing):
    model = Net()
    for _ in range(STEPS):
        model.zero_grad(**clearing)
        losses = [model(batch()).square().mean() for _ in range(micro_batches)]
        for loss in losses:
            loss.backward()
        for weight in model.parameters():
            weight.data.add_(weight.grad, alpha=-0.1)
        OWN_LOSSES.append(sum(losses).item())
    model.zero_grad()
    model(batch())  # Only the next call shows the last update.


@scenario
def by_hand():
    updated_by_hand(1)


@scenario
def by_hand_with_kept_gradients():
    updated_by_hand(1, set_to_none=False)


def language_model(collate, workers=0):
    class Language(nn.Sequential):
        def forward(self, input_ids, attention_mask=None):
            return super().forward(input_ids)

    model = Language(nn.Embedding(50, 4), nn.Linear(4, 50))
    optimizer, texts = torch.optim.SGD(model.parameters()), [torch.arange(1, n) for n in (3, 5, 11)] * 3
    loader = DataLoader(
        texts[:-1], 3, collate_fn=collate, num_workers=workers, persistent_workers=bool(workers)
    )
    for _ in range(2):
        for inputs in loader:
            model(**inputs).mean().backward()
            optimizer.step()
        with torch.no_grad():
            for inputs in DataLoader(texts, 9, collate_fn=collate):
                model.eval()(**inputs)
        model.train()


@scenario
def masked_tokens():
    def collate(rows):
        ids = nn.utils.rnn.pad_sequence(rows, batch_first=True)
        return {"input_ids": ids, "attention_mask": ids > 0}

    language_model(collate)


@scenario
def packed_tokens():
    language_model(lambda rows: {"input_ids": torch.cat(rows)[None]}, workers=1)


@scenario
def unmasked_time_first():
    language_model(lambda rows: {"input_ids": nn.utils.rnn.pad_sequence(rows)})


class Unconnected(LauncherChannel):
    def say(self, what):
        pass

    def end(self, what):
        raise SystemExit(self.report.reason)


def seen(name, is_hooked):
    watcher = Watcher(line := Unconnected(None), 300)
    if is_hooked:
        hooks.install(watcher, Imports())
        torch._dynamo.variables.nn_module.unpatched_nn_module_call = (
            nn.Module.__call__
        )  # as if imported later
    SCENARIOS[name]()
    return {
        "steps": [dataclasses.asdict(step) for step in watcher.recorder.read()],
        "source": dataclasses.asdict(line.report.batches),
        "own_losses": OWN_LOSSES,
        "compiler": [
            COUNTER.frame_count,
            COUNTER.op_count,
            sum(torch._dynamo.utils.counters["graph_break"].values()),
        ],
    }


def forked(name, is_hooked):
    answer, pipe = os.pipe()
    if not (child := os.fork()):
        torch.set_num_threads(1)  # in a CUDA build, autograd's threads would race to make the pool again
        try:
            with contextlib.redirect_stdout(sys.stderr):
                os.write(pipe, json.dumps(seen(name, is_hooked)).encode())
        except BaseException:
            os.write(pipe, json.dumps({"error": traceback.format_exc()}).encode())
        os._exit(0)
    os.close(pipe)
    with open(answer) as file:  # noqa: PTH123
        text = file.read()
    os.waitpid(child, 0)
    return json.loads(text)


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.compile(lambda x: x + 1, backend="eager")(torch.ones(1))  # so that no fork pays for the first
    torch._dynamo.reset()
    torch._dynamo.utils.counters.clear()
    found = {name: forked(name, True) for name in SCENARIOS}
    found |= {f"bare {name}": forked(name, False) for name in SCENARIOS if name.startswith("compiled")}
    print(json.dumps(found))
