presets: [default, bert-ort, bert-two-phase, conformer-aishell, dit-ladder, fast-bert, fast-conformer, fast-dit,
  llama, tp-overlap]
Workload: [Settings, after_step, batches, before_training, decays, evidence, largest_batches, loss, model, optimizer,
  work]
stepbench run: [--json]
stepbench ab: [--steps, --warmup-steps, --repeats, --budget, --samples-per-step, --parity, --json, --fail-on, --resolution,
  --nodes, --hosts]
stepbench tune: [--steps, --warmup-steps, --repeats, --budget, --samples-per-step, --parity]
stepbench bisect: [--repeats, --budget, --tag, --json]
stepbench init: []
stepbench plan: [--tag, --cores, --profile, --config]
stepbench rehearse: [--device, --json]
stepbench report: []
stepbench compare: [--tolerance, --output, --json]
stepbench repeat: []
stepbench kernels: [--json, --top, --categories, --max-unpacked-mb]
stepbench diff: [--json, --output, --old-steps, --new-steps, --old-devices, --new-devices, --top, --categories,
  --max-unpacked-mb]
stepbench log: [--json, --max-unpacked-mb]
config: [repeats, resolution, budget, turns, title, folder, datasets, experiments, imports, machines, categories,
  max_unpacked_mb, machine_card, price_per_hour, peak_tflops, repeats=auto]
experiment: [repeats, resolution, budget, turns, workload, settings, matrix, exclude, ladder, variants, search,
  phases, leave_one_out, parity, roles, fail_on, profile, repeats=auto, search=auto, fail_on=slower]
import: [log, profile, steps, ranks, global_batch, devices, against]
machine: [partition, gpu_type, account, constraint, memory, gpus, price_per_hour, peak_tflops]
--config: [repeats, resolution, budget, turns, tag, retry, repeats=auto, retry=failed, retry=undecided]
class: [env, sources, timeout, memory_limit, machine, hosts, commit, python, device, devices, nodes, warmup_steps,
  steps, seed, precision, blas, gemm_tuning, profile_steps, batch, global_batch, accumulation, optimizer, lr, betas,
  eps, weight_decay, clip_norm, bias_correction, trust_without_decay, trust_bounds, lr_schedule, lr_warmup, lr_warmup_steps,
  schedule_steps, schedule_counts_skips, phase, checkpoint_every, parity_steps, allreduce, allreduce_dtype, accumulate_dtype,
  initial_loss_scale, loss_scale, attention, compile, fused_optimizer, activation_checkpointing, deterministic,
  sharding, replicas, gather_dtype, device=auto, device=cpu, device=cuda, steps=auto, precision=fp32, precision=tf32,
  precision=bf16, precision=fp16, precision=fp8, blas=default, blas=cublas, blas=cublaslt, blas=rocblas, blas=hipblaslt,
  batch=max, optimizer=adamw, optimizer=adam, optimizer=lamb, optimizer=sgd, lr_schedule=none, lr_schedule=constant,
  lr_schedule=linear, lr_schedule=cosine, lr_schedule=poly, lr_schedule=inverse_sqrt, parity_steps=auto, allreduce=after_accumulation,
  allreduce=every_micro_batch, allreduce_dtype=fp32, allreduce_dtype=fp16, allreduce_dtype=bf16, accumulate_dtype=fp32,
  accumulate_dtype=fp16, accumulate_dtype=bf16, loss_scale=dynamic, attention=auto, attention=math, attention=flash,
  attention=efficient, attention=cudnn, attention=flash_attn, compile=blocks, compile=reduce-overhead, compile=max-autotune,
  compile=max-autotune-no-cudagraphs, sharding=none, sharding=fsdp, sharding=hsdp, gather_dtype=fp32, gather_dtype=bf16]
dataset text: [kind, path, tokenizer]
dataset images: [kind, path, encoder]
dataset speech: [kind, path, vocabulary, subwords, max_seconds, vocabulary=characters, vocabulary=subwords]
workload bert: [env, sources, timeout, memory_limit, machine, hosts, commit, python, device, devices, nodes, warmup_steps,
  steps, seed, precision, blas, gemm_tuning, profile_steps, batch, global_batch, accumulation, optimizer, lr, betas,
  eps, weight_decay, clip_norm, bias_correction, trust_without_decay, trust_bounds, lr_schedule, lr_warmup, lr_warmup_steps,
  schedule_steps, schedule_counts_skips, phase, checkpoint_every, parity_steps, allreduce, allreduce_dtype, accumulate_dtype,
  initial_loss_scale, loss_scale, attention, compile, fused_optimizer, activation_checkpointing, deterministic,
  sharding, replicas, gather_dtype, model, data, seq_len, predictions, dropout, unpad, device=auto, device=cpu,
  device=cuda, steps=auto, precision=fp32, precision=tf32, precision=bf16, precision=fp16, precision=fp8, blas=default,
  blas=cublas, blas=cublaslt, blas=rocblas, blas=hipblaslt, batch=max, optimizer=adamw, optimizer=adam, optimizer=lamb,
  optimizer=sgd, lr_schedule=none, lr_schedule=constant, lr_schedule=linear, lr_schedule=cosine, lr_schedule=poly,
  lr_schedule=inverse_sqrt, parity_steps=auto, allreduce=after_accumulation, allreduce=every_micro_batch, allreduce_dtype=fp32,
  allreduce_dtype=fp16, allreduce_dtype=bf16, accumulate_dtype=fp32, accumulate_dtype=fp16, accumulate_dtype=bf16,
  loss_scale=dynamic, attention=auto, attention=math, attention=flash, attention=efficient, attention=cudnn, attention=flash_attn,
  compile=blocks, compile=reduce-overhead, compile=max-autotune, compile=max-autotune-no-cudagraphs, sharding=none,
  sharding=fsdp, sharding=hsdp, gather_dtype=fp32, gather_dtype=bf16, model=tiny, model=base, model=large]
workload command: [env, sources, timeout, memory_limit, machine, hosts, commit, python, command, metric, metric_unit,
  samples_per_step, metric_scope, devices, warmup_steps, log_format, log_ranks, log_batch, metric_unit=samples/s,
  metric_unit=steps/s, metric_unit=s, metric_unit=ms, metric_scope=global, metric_scope=rank, log_format=build_nanogpt,
  log_format=deepspeed, log_format=dllogger, log_format=dit, log_format=hf_trainer, log_format=lightning, log_format=llm_c,
  log_format=megatron, log_format=mllog, log_format=modded_nanogpt, log_format=nanochat, log_format=nanogpt, log_format=nccl_tests,
  log_format=nemo, log_format=nvidia_bert, log_format=onnxruntime, log_format=paddlespeech, log_format=timm, log_format=torchtitan,
  log_format=transformer_engine]
workload conformer: [env, sources, timeout, memory_limit, machine, hosts, commit, python, device, devices, nodes,
  warmup_steps, steps, seed, precision, blas, gemm_tuning, profile_steps, batch, global_batch, accumulation, optimizer,
  lr, betas, eps, weight_decay, clip_norm, bias_correction, trust_without_decay, trust_bounds, lr_schedule, lr_warmup,
  lr_warmup_steps, schedule_steps, schedule_counts_skips, phase, checkpoint_every, parity_steps, allreduce, allreduce_dtype,
  accumulate_dtype, initial_loss_scale, loss_scale, attention, compile, fused_optimizer, activation_checkpointing,
  deterministic, sharding, replicas, gather_dtype, model, data, encoder, synthetic_seconds, dropout, spec_augment,
  bucketing, loader_workers, device=auto, device=cpu, device=cuda, steps=auto, precision=fp32, precision=tf32, precision=bf16,
  precision=fp16, precision=fp8, blas=default, blas=cublas, blas=cublaslt, blas=rocblas, blas=hipblaslt, batch=max,
  optimizer=adamw, optimizer=adam, optimizer=lamb, optimizer=sgd, lr_schedule=none, lr_schedule=constant, lr_schedule=linear,
  lr_schedule=cosine, lr_schedule=poly, lr_schedule=inverse_sqrt, parity_steps=auto, allreduce=after_accumulation,
  allreduce=every_micro_batch, allreduce_dtype=fp32, allreduce_dtype=fp16, allreduce_dtype=bf16, accumulate_dtype=fp32,
  accumulate_dtype=fp16, accumulate_dtype=bf16, loss_scale=dynamic, attention=auto, attention=math, attention=flash,
  attention=efficient, attention=cudnn, attention=flash_attn, compile=blocks, compile=reduce-overhead, compile=max-autotune,
  compile=max-autotune-no-cudagraphs, sharding=none, sharding=fsdp, sharding=hsdp, gather_dtype=fp32, gather_dtype=bf16,
  model=tiny, model=aishell, model=librispeech, encoder=conformer, encoder=transformer]
workload dit: [env, sources, timeout, memory_limit, machine, hosts, commit, python, device, devices, nodes, warmup_steps,
  steps, seed, precision, blas, gemm_tuning, profile_steps, batch, global_batch, accumulation, optimizer, lr, betas,
  eps, weight_decay, clip_norm, bias_correction, trust_without_decay, trust_bounds, lr_schedule, lr_warmup, lr_warmup_steps,
  schedule_steps, schedule_counts_skips, phase, checkpoint_every, parity_steps, allreduce, allreduce_dtype, accumulate_dtype,
  initial_loss_scale, loss_scale, attention, compile, fused_optimizer, activation_checkpointing, deterministic,
  sharding, replicas, gather_dtype, model, data, image_size, dropout, ema, residual_dtype, device=auto, device=cpu,
  device=cuda, steps=auto, precision=fp32, precision=tf32, precision=bf16, precision=fp16, precision=fp8, blas=default,
  blas=cublas, blas=cublaslt, blas=rocblas, blas=hipblaslt, batch=max, optimizer=adamw, optimizer=adam, optimizer=lamb,
  optimizer=sgd, lr_schedule=none, lr_schedule=constant, lr_schedule=linear, lr_schedule=cosine, lr_schedule=poly,
  lr_schedule=inverse_sqrt, parity_steps=auto, allreduce=after_accumulation, allreduce=every_micro_batch, allreduce_dtype=fp32,
  allreduce_dtype=fp16, allreduce_dtype=bf16, accumulate_dtype=fp32, accumulate_dtype=fp16, accumulate_dtype=bf16,
  loss_scale=dynamic, attention=auto, attention=math, attention=flash, attention=efficient, attention=cudnn, attention=flash_attn,
  compile=blocks, compile=reduce-overhead, compile=max-autotune, compile=max-autotune-no-cudagraphs, sharding=none,
  sharding=fsdp, sharding=hsdp, gather_dtype=fp32, gather_dtype=bf16, model=tiny, model=DiT-S/8, model=DiT-S/4,
  model=DiT-S/2, model=DiT-B/8, model=DiT-B/4, model=DiT-B/2, model=DiT-L/8, model=DiT-L/4, model=DiT-L/2, model=DiT-XL/8,
  model=DiT-XL/4, model=DiT-XL/2, image_size=256, image_size=512, residual_dtype=fp32, residual_dtype=bf16]
workload llama: [env, sources, timeout, memory_limit, machine, hosts, commit, python, device, devices, nodes, warmup_steps,
  steps, seed, precision, blas, gemm_tuning, profile_steps, batch, global_batch, accumulation, optimizer, lr, betas,
  eps, weight_decay, clip_norm, bias_correction, trust_without_decay, trust_bounds, lr_schedule, lr_warmup, lr_warmup_steps,
  schedule_steps, schedule_counts_skips, phase, checkpoint_every, parity_steps, allreduce, allreduce_dtype, accumulate_dtype,
  initial_loss_scale, loss_scale, attention, compile, fused_optimizer, activation_checkpointing, deterministic,
  sharding, replicas, gather_dtype, model, data, seq_len, vocabulary, loss_chunks, device=auto, device=cpu, device=cuda,
  steps=auto, precision=fp32, precision=tf32, precision=bf16, precision=fp16, precision=fp8, blas=default, blas=cublas,
  blas=cublaslt, blas=rocblas, blas=hipblaslt, batch=max, optimizer=adamw, optimizer=adam, optimizer=lamb, optimizer=sgd,
  lr_schedule=none, lr_schedule=constant, lr_schedule=linear, lr_schedule=cosine, lr_schedule=poly, lr_schedule=inverse_sqrt,
  parity_steps=auto, allreduce=after_accumulation, allreduce=every_micro_batch, allreduce_dtype=fp32, allreduce_dtype=fp16,
  allreduce_dtype=bf16, accumulate_dtype=fp32, accumulate_dtype=fp16, accumulate_dtype=bf16, loss_scale=dynamic,
  attention=auto, attention=math, attention=flash, attention=efficient, attention=cudnn, attention=flash_attn, compile=blocks,
  compile=reduce-overhead, compile=max-autotune, compile=max-autotune-no-cudagraphs, sharding=none, sharding=fsdp,
  sharding=hsdp, gather_dtype=fp32, gather_dtype=bf16, model=tiny, model=1b, model=8b]
workload script: [env, sources, timeout, memory_limit, machine, hosts, commit, python, command, warmup_steps, steps,
  samples_per_step, seed, precision, compile, fused_optimizer, attention, loader_workers, profile_steps, parity_steps,
  startup_timeout, steps=auto, precision=fp32, precision=tf32, precision=bf16, precision=fp16, compile=blocks, compile=reduce-overhead,
  compile=max-autotune, compile=max-autotune-no-cudagraphs, attention=auto, attention=math, attention=flash, attention=efficient,
  attention=cudnn, attention=flash_attn, parity_steps=auto]
workload tp_overlap: [env, sources, timeout, memory_limit, machine, hosts, commit, python, device, devices, nodes,
  warmup_steps, steps, seed, precision, blas, gemm_tuning, profile_steps, model, batch, seq_len, heads, head_dim,
  ffn, collective, schedule, chunks, transport, device=auto, device=cpu, device=cuda, steps=auto, precision=fp32,
  precision=tf32, precision=bf16, precision=fp16, blas=default, blas=cublas, blas=cublaslt, blas=rocblas, blas=hipblaslt,
  model=tiny, model=default, model=llama3-70b, model=llama3-405b, collective=all_gather, collective=reduce_scatter,
  schedule=serial, schedule=pipelined, schedule=ring, schedule=bulk, schedule=bulk_serial, transport=collective,
  transport=peer_copy]
summary.csv: [experiment, point, workload, status, samples_per_s, step_ms, baseline, speedup, speedup_low, speedup_high,
  verdict, parity, params, flops_per_sample, mfu, peak_memory_mb, runs, data_wait_share, padding_share, first_step_s,
  compile_s, checkpoint_s, skipped_updates, scaling_efficiency, recommended, more_repeats, parity_against, parity_loss,
  parity_gradients, parity_update, parity_worst_tensor, mfu_measured, power_w, joules_per_sample, max_batch, reason,
  evidence, notes, rounds, measured, others_share, out_of_memory_step, parity_step, samples_per_step, samples_counted,
  evaluation_s, cost_per_million_samples, search, payback_steps, bound, bound_share, bound_most_gain, bound_cure,
  parity_worst_error]
runs.csv: [experiment, point, repeat, run_id, status, reason, started, finished, samples_per_s, step_ms, first_loss,
  final_loss, path, warnings, timed_s, round, others_share]
steps.csv: [experiment, point, repeat, rank, step, timed, step_ms, loss, lr, skipped, samples_per_s, run_id, disturbed,
  set_aside]
kernels.csv: [experiment, point, profiler, rank, name, category, calls, total_ns, steps]
timelines.csv: [experiment, point, profiler, rank, steps, span_ns, idle_ns, compute_ns, comm_ns, exposed_comm_ns,
  exposed_copy_ns, overlap_share]
gemms.csv: [experiment, point, profiler, rank, steps, batch, m, n, k, dtype, calls, total_ns, tflops, flops_per_byte,
  roof_tflops, roof_share, misaligned]
why.csv: [experiment, point, against, kind, name, category, before_ms, after_ms, change_ms]
ladder.csv: [experiment, point, kind, change, against, speedup, speedup_low, speedup_high, verdict, more_repeats]
