# DiT with its fastest switches, beside plain PyTorch. They were chosen on a CPU; docs/performance.md has
# the figures. On a GPU, also try `compile: reduce-overhead`. Lower `batch` if a run ends `oom`, or write `max`.
title: DiT-XL/2 at its fastest

experiments:
  fast-dit:
    workload: dit
    settings: {model: DiT-XL/2, data: synthetic, batch: 32}
    variants:
      plain: {}
      fast: {precision: bf16, fused_optimizer: true, compile: blocks}
    profile: [auto]
