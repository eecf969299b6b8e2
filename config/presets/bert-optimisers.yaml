# Which optimiser reaches a loss sooner, on the built-in sample of real text. It takes up to half an hour.
# LAMB was made for batches of thousands, so for an answer that matters, give your own text, model and batch.
title: LAMB against AdamW

experiments:
  bert-optimisers:
    workload: bert
    settings: {model: tiny, data: sample, seq_len: 64, batch: 32, steps: 300, lr_schedule: linear, lr_warmup: 0.1}
    variants:
      adamw: {optimizer: adamw, lr: 1e-3}
      lamb: {optimizer: lamb, lr: 1e-2}
    target: baseline
