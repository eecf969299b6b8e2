# U2 with its fastest switches, beside plain PyTorch. They were chosen on a CPU; docs/performance.md has
# the figures. On a GPU, also try `compile: reduce-overhead`. Lower `batch` if a run ends `oom`, or write `max`.
title: The AISHELL Conformer at its fastest

experiments:
  fast-conformer:
    workload: conformer
    settings: {model: aishell, data: synthetic, batch: 32}
    variants:
      plain: {}
      fast: {precision: bf16, fused_optimizer: true, compile: blocks, loader_workers: 2}
    profile: [auto]
