# BERT with its fastest switches, beside plain PyTorch. They were chosen on a CPU; docs/performance.md has
# the figures. On a GPU, also try `compile: true`. Lower `batch` if a run ends `oom`, or write `max`.
title: BERT-large at its fastest

experiments:
  fast-bert:
    workload: bert
    settings: {model: large, data: synthetic, seq_len: 128, batch: 64}   # `unpad` acts on your own text
    variants:
      plain: {}
      fast: {precision: bf16, fused_optimizer: true, compile: blocks, unpad: true}
    profile: [auto]
