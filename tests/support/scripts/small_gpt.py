"""A language model that trains on a GPU if there is one. It resumes, saves, and prints its own rate."""

import argparse
import datetime
import os
import time
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn

ON_GPU = torch.cuda.is_available()
parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=10**6)
parser.add_argument("--width", type=int, default=768 if ON_GPU else 32)
parser.add_argument("--length", type=int, default=512 if ON_GPU else 8)
parser.add_argument("--batch", type=int, default=16)
parser.add_argument("--accumulation", type=int, default=1)
parser.add_argument("--lr", type=float, default=1e-4)
parser.add_argument("--counting", action="store_true", help="its tokens count upwards, which can be learnt")
parser.add_argument("--bf16", action="store_true")
parser.add_argument("--unmasked", action="store_true", help="a fault: the model sees what it should predict")
parser.add_argument("--wrap", choices=["ddp", "fsdp"])
parser.add_argument("--collective-timeout", type=float, default=600)
parser.add_argument("--start-up", type=float, default=0, help="seconds to wait before training")
args = parser.parse_args()
device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0))) if ON_GPU else torch.device("cpu")


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm, self.qkv, self.out = (
            nn.LayerNorm(width),
            nn.Linear(width, 3 * width),
            nn.Linear(width, width),
        )
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, -1, min(64, args.width))).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=not args.unmasked)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


def now():
    if ON_GPU:
        torch.cuda.synchronize()
    return time.perf_counter()


torch.manual_seed(0)
blocks = [Block(args.width) for _ in range(2)]
model = bare = nn.Sequential(nn.Embedding(256, args.width), *blocks, nn.Linear(args.width, 256)).to(device)
if Path("checkpoint.pt").exists():
    model.load_state_dict(torch.load("checkpoint.pt"))
if args.wrap:
    if ON_GPU:
        torch.cuda.set_device(device)
    patience = datetime.timedelta(seconds=args.collective_timeout)
    torch.distributed.init_process_group("nccl" if ON_GPU else "gloo", timeout=patience)
    torch.manual_seed(torch.distributed.get_rank())
if args.wrap == "ddp":
    model = nn.parallel.DistributedDataParallel(model)
elif args.wrap == "fsdp":
    from torch.distributed.fsdp import fully_shard

    for part in (*blocks, model):
        fully_shard(part)
optimizer = torch.optim.AdamW(model.parameters(), args.lr)
time.sleep(args.start_up)

for step in range(args.steps):
    if step == 2 and not args.wrap:
        torch.save(bare.state_dict(), "checkpoint.pt")
    if step == 10:
        started = now()
    for _ in range(args.accumulation):
        tokens = torch.randint(256, (args.batch, args.length + 1), device=device)
        if args.counting:
            tokens = (tokens[:, :1] + torch.arange(args.length + 1, device=device)) % 256
        with torch.autocast(device.type, torch.bfloat16, enabled=args.bf16):
            logits = model(tokens[:, :-1])
        loss = F.cross_entropy(logits.float().flatten(0, 1), tokens[:, 1:].flatten())
        (loss / args.accumulation).backward()
    optimizer.step()
    optimizer.zero_grad()
print(f"ips: {(args.steps - 10) * args.accumulation * args.batch / (now() - started):.1f}")
