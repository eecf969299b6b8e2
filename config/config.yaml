# The default sweep: small enough for two CPU cores, with built-in data and no network.
title: A first look at this machine
budget: 45s   # for each experiment

experiments:
  # What a fused optimiser is worth, and whether bf16 pays on this hardware.
  bert-switches:
    workload: bert
    settings: &small
      model: tiny
      data: sample
      batch: 4
      warmup_steps: 2
      steps: auto
      # Else glibc hands freed tensors back to the kernel in some processes and not in others, which is noise.
      env: {MALLOC_TRIM_THRESHOLD_: 1000000000, MALLOC_MMAP_THRESHOLD_: 33554432}
    ladder:
      - {fused_optimizer: true}
      - {precision: bf16}
    skip_emulated: true
    profile: [torch]

  # What a fused attention kernel saves, and what trading time for memory costs.
  dit-switches:
    workload: dit
    settings: {<<: *small, attention: math}
    variants:
      plain: {}
      fused: {attention: auto}
      checkpointed: {activation_checkpointing: true}

  # Batches of similar lengths spend less on padding.
  speech-padding:
    workload: conformer
    settings: *small
    variants:
      shuffled: {bucketing: false}
      bucketed: {bucketing: true}

  # Whether hiding communication behind a matrix product helps, when both need the same cores.
  overlap:
    workload: tp_overlap
    settings: {model: tiny, device: cpu, devices: 2, precision: fp32, collective: reduce_scatter, steps: auto}
    matrix:
      schedule: [serial, ring]
