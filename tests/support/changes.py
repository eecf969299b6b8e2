"""A user's class, a small tagger, with a switch that makes one of many faults or honest changes."""

import itertools
import math

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from stepbench import Switch, Workload

WIDTH, WORDS, LENGTH, PAD = 24, 40, 10, -100
SHORT_EVERY = 7


class Block(nn.Module):
    def __init__(self, change):
        super().__init__()
        self.change, self.kept = change, None
        self.norm = nn.LayerNorm(WIDTH, eps=1e-2 if change == "norm epsilon" else 1e-5)
        self.qkv, self.up = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, 2 * WIDTH)
        self.down = nn.Linear(2 * WIDTH, WIDTH)
        self.relu = nn.ReLU(inplace=change == "in-place ReLU")
        self.dropout = nn.Dropout({"no dropout": 0, "less dropout": 0.09}.get(change, 0.1))
        self.refresh()

    def refresh(self):
        self.kept = self.up.weight.detach().clone()

    def forward(self, x, real):
        x = x + self.attend(*self.qkv(self.normalise(x))[:, None].chunk(3, -1), real[:, None, None])[:, 0]
        weight = self.up.weight
        if self.change in ("stale weights", "refreshed weights"):
            weight = self.kept + (weight - weight.detach())
        hidden = F.linear(x, weight, self.up.bias)
        if self.change == "own cast":
            hidden = hidden.bfloat16()
        hidden = self.down(F.leaky_relu(hidden) if self.change == "leaky ReLU" else self.relu(hidden))
        if self.change == "functional dropout":
            return x + F.dropout(hidden.transpose(0, 1), 0.1).transpose(0, 1)
        return (x.detach() if self.change == "detached residual" else x) + self.dropout(hidden)

    def normalise(self, x):
        if self.change != "spelt-out norm":
            return self.norm(x)
        centred = x - x.mean(-1, keepdim=True)
        return (
            centred * (centred.square().mean(-1, keepdim=True) + 1e-5).rsqrt() * self.norm.weight
            + self.norm.bias
        )

    def attend(self, q, k, v, mask):
        if self.change == "spelt-out attention":
            scores = (q @ k.mT / math.sqrt(WIDTH)).masked_fill(~mask, -math.inf)
            return F.dropout(scores.softmax(-1), 0.1) @ v
        return F.scaled_dot_product_attention(
            q,
            k,
            v,
            None if self.change == "no mask" else mask,
            0 if self.change == "no attention dropout" else 0.1,
            scale=1.05 / math.sqrt(WIDTH) if self.change == "attention scale" else None,
        )


class Tagger(nn.Module):
    def __init__(self, change):
        super().__init__()
        self.change = change
        self.words = nn.Embedding(WORDS, WIDTH)
        self.blocks = nn.ModuleList([Block(change), Block(change)])
        self.out, self.side = nn.Linear(WIDTH, WORDS), nn.Linear(WIDTH, 1)

    def forward(self, words, real):
        x = self.words(words)
        for block in self.blocks:
            x = (
                checkpoint(block, x, real, use_reentrant=False)
                if self.change == "own checkpoints"
                else block(x, real)
            )
        return self.out(x).float(), self.side(x.detach()).float(), x.float()


class Mastered(torch.optim.AdamW):
    """Steps its own copy of the weights, as optimisers for half types do."""

    def step(self):
        parameters = [each for group in self.param_groups for each in group["params"]]
        for each in parameters:
            each.data.copy_(self.state.get(each, {}).get("master", each))
        super().step()
        for each in parameters:
            self.state[each]["master"] = each.detach().clone()


class Lazy(torch.optim.AdamW):
    def __init__(self, parameters, change, **options):
        super().__init__(parameters, **options)
        self.change, self.steps = change, 0

    def step(self):
        self.steps += 1
        if self.change == "moments forgotten":
            self.state.clear()
        skips = {
            "optimiser stops": self.steps >= 4,
            "optimiser never steps": True,
            "one update skipped": self.steps == 9,
        }
        if not skips.get(self.change):
            super().step()


def scaled_gradient(loss, factor):
    return loss.detach() + factor * (loss - loss.detach())


class Changed(Workload):
    class Settings(Workload.Settings):
        change: str = Switch("")
        short_batches: bool = True
        weighs: str = "tokens"
        """`tokens` takes each micro-batch's own mean, and `rows` divides by a count that no split changes."""
        own_rows: bool = False

    def model(self):
        self.step, self.change = 1, self.settings.change
        model = Tagger(self.change)
        if self.change == "frozen layer":
            model.blocks[0].down.requires_grad_(False)
        if self.change == "other start":
            model.out.weight.data *= 0.9
        if self.change == "one gradient 3% large":
            model.blocks[1].up.weight.register_hook(lambda gradient: 1.03 * gradient)
        if self.change == "one wrong element":
            model.blocks[1].up.weight.register_hook(lambda g: g.put(torch.tensor(777), 0.05 * g.norm(), True))
        if self.change == "gradients in 8 bits":
            for each in model.parameters():
                each.register_hook(lambda gradient: gradient.to(torch.float8_e5m2).float())
        if self.change == "transposed storage":
            model.out.weight.data = model.out.weight.data.T.contiguous().T
        return model

    def rows(self):
        random = torch.Generator().manual_seed(
            self.settings.seed + self.context.rank * self.settings.own_rows
        )
        while True:
            length = int(torch.randint(2, LENGTH + 1, (), generator=random))
            yield torch.randint(1, WORDS, (2, length), generator=random)

    def batches(self):
        rows, batch = self.rows(), None
        for number in itertools.count(1):
            is_short = self.settings.short_batches and number % SHORT_EVERY == 0
            taken = list(itertools.islice(rows, 3 if is_short else self.settings.batch))
            if (number - 1) % self.context.world_size != self.context.rank and not self.settings.own_rows:
                continue
            if is_short and self.change == "short batch dropped":
                continue
            if self.change == "sorted rows":
                taken.sort(key=torch.numel)
            if self.change == "truncated rows":
                taken = [row[:, : LENGTH - 1] for row in taken]
            length = LENGTH + 6 if self.change == "more padding" else max(row.shape[1] for row in taken)
            padded = torch.stack([F.pad(row, (0, length - row.shape[1]), value=PAD) for row in taken])
            if not (self.change == "batch reused" and number > 2):
                batch = {"words": padded[:, 0].clamp(min=0), "tags": padded[:, 1]}
            yield batch

    def work(self, batch):
        return {"samples": len(batch["words"])}

    def loss(self, model, batch):
        real = batch["tags"] != PAD
        logits, side, hidden = model(batch["words"], real)
        count = real.sum() if self.settings.weighs == "tokens" else len(real) * LENGTH
        main = self.summed(logits, batch["tags"]) / (
            real.numel() if self.change == "padding counted" else count
        )
        penalty, own_head = (hidden[real].square().mean(1).sum() / count), side[real].square().sum() / count
        is_narrow = torch.is_autocast_enabled("cpu")
        if self.change == "auxiliary loss detached":
            penalty = penalty.detach()
        if self.change == "side head detached" or (
            self.change == "side head detached in halves" and is_narrow
        ):
            own_head = scaled_gradient(own_head, 0)
        loss = main + 1e-3 * (penalty + own_head)
        if self.change == "short batch 100 times" and len(real) < self.settings.batch:
            return 100 * loss
        factors = {
            "sign flips": -1 if self.step >= 5 else 1,
            "gradients 2% large": 1.02,
            "gradients 2% large in halves": 1.02 if is_narrow else 1,
            "gradients 2% large under bf16": 1.02 if self.settings.precision == "bf16" else 1,
            "gradients 1% small, late": 0.99 if self.step >= 8 else 1,
            "every third gradient lost": self.step % 3 != 0,
            "last gradient doubled": 1 + (self.step == 12),
            "late NaN": math.nan if self.step == 10 else 1,
        }
        if self.change in factors:
            return scaled_gradient(loss, factors[self.change])
        return {"negated": -loss, "loss offset": loss + 0.01}.get(self.change, loss)

    def summed(self, logits, tags):
        if self.change == "chunked loss":
            pairs = zip(logits.flatten(0, 1).chunk(3), tags.flatten().chunk(3), strict=True)
            return sum(F.cross_entropy(*pair, reduction="sum") for pair in pairs)
        if self.change == "real tokens only":
            return -logits[tags != PAD].log_softmax(-1).gather(1, tags[tags != PAD][:, None]).sum()
        smoothing = 0.01 * (self.change == "label smoothing")
        return F.cross_entropy(
            logits.flatten(0, 1), tags.flatten(), reduction="sum", label_smoothing=smoothing
        )

    def optimizer(self, model):
        options = {"lr": self.settings.lr, "weight_decay": 0.1} | {
            "rate 5% high": {"lr": 1.05 * self.settings.lr},
            "other beta": {"betas": (0.8, 0.999)},
            "no weight decay": {"weight_decay": 0},
            "large epsilon": {"eps": 1e-4},
            "multi-tensor optimiser": {"foreach": True},
            "own fused optimiser": {"fused": True},
        }.get(self.change, {})
        if self.change == "master weights":
            return Mastered(model.parameters(), **options)
        if self.change == "decay in the gradient":
            return torch.optim.Adam(model.parameters(), **options)
        trained = model.blocks if self.change == "layers left out of the optimiser" else model
        return Lazy(trained.parameters(), self.change, **options)

    @torch.no_grad()
    def after_step(self, model):
        if self.change == "weight grows" and self.step >= 8:
            model.blocks[0].up.weight.mul_(1.3)
        if self.change == "weights clamped":
            model.words.weight.clamp_(-2.5, 2.5)
        if self.change == "evaluation mode" and self.step == 5:
            model.eval()
        for block in model.blocks if self.change == "refreshed weights" else []:
            block.refresh()
        if self.change == "gradients zeroed again":
            model.zero_grad(set_to_none=False)
        self.step += 1
