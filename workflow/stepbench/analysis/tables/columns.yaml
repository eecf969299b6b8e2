# The one definition of each column, for the files, the pages and the manual.
# A column is [its title on a page, its unit, its meaning]. Those under `further` appear where they apply.
shared:
  place: &place
    experiment: [Experiment, text, The experiment's name in the config.]
    point: &point [Point, text, One set of settings that was measured.]
  profile: &profile
    <<: *place
    profiler: [Profiler, text, The tool that recorded the profile.]
    rank: &rank [Rank, count, "One process of a run, counted from 0."]

files:
  summary:
    row: point
    columns:
      <<: *place
      workload: [Workload, text, "What is trained: a built-in model, a class, a script or a command."]
      status: &status [Status, word, "How it ended. A point has the worst status of its runs, or `pending`."]
      samples_per_s: &rate [Samples/s, samples/s, "Samples trained in a second, by all ranks together, with every chore counted. Higher is better."]
      step_ms: &step ["Step, ms", ms, "The mean time of a plain step, without chores, on the slowest rank."]
      baseline: [Against, text, The point that its speed-up is measured against.]
      speedup: &speedup [Speed-up, ratio, "Its speed over that of the point that it is set against. Above 1 is faster. In a race it is the baseline's time to the target over this point's. It is empty if either has no median time, as when half its runs miss, unless both reach the target in three or more seeds and both miss it in all others."]
      speedup_low: &low [95% interval, ratio, "The true speed-up lies between the interval's ends, 19 times in 20."]
      speedup_high: &high ["95% interval, high end", ratio, "The high end of that interval, whose low end is `speedup_low`."]
      verdict: &verdict [Verdict, word, "What the interval shows: `faster`, `slower`, `same` or `inconclusive`."]
      parity: [Parity, word, "Whether the mathematics held: `pass`, `fail`, `error` if the check itself failed, or `not checked`."]
      params: [Parameters, count, The parameters that are trained.]
      flops_per_sample: [FLOPs per sample, FLOPs, "The arithmetic that one sample needs, forward and backward."]
      mfu: [MFU, share, "Model FLOPs utilisation: how much of the datasheet's peak arithmetic the model puts to use."]
      peak_memory_mb: [Peak MiB, MiB, "The most memory on the fullest rank: tensors on a GPU, the whole process on a CPU."]
      tensor_memory_mb: [Tensors MiB, MiB, "On a CPU, the peak of one step's tensors: the trained weights, their optimiser's state, and all that the step allocates."]
      runs: [Runs, count, The runs that gave a speed. Each is a fresh start of the program.]
      data_wait_share: [Data wait, share, The part of the step that is spent waiting for the next batch.]
      padding_share: [Padding, share, The part of each batch that only fills its rows to one length.]
      first_step_s: ["First step, s", s, "The first step's time, with compiling and other work that is done once."]
      compile_s: ["Compiling, s", s, "The time spent compiling, from an empty cache."]
      checkpoint_s: ["Checkpoint, s", s, The time of saving one checkpoint.]
      skipped_updates: [Skipped updates, per run, "Updates that were dropped since fp16 overflowed, warm-up included."]
      scaling_efficiency: [Scaling, share, Its speed per rank over that of the like point with the fewest ranks.]
      recommended: [Recommended, text, "`true` for the fastest point of a group that nothing speaks against, or else empty."]
      more_repeats: &more [Rounds to settle, count, "About how many more rounds would settle an `inconclusive` verdict, up to 1,000."]
      parity_against: [Against, text, The point that its mathematics is compared with.]
      parity_loss: [Loss error, relative error, "How far the two losses differ: in the step where they part, or else at most."]
      parity_gradients: [Gradient error, relative error, "How far the gradients differ. 0.01 is 1%, as bf16 rounding may cause."]
      parity_update: [Update error, relative error, How far the changes to the weights differ. Adam magnifies small errors here.]
      parity_worst_tensor: [Worst tensor, name, "The parameter at which the two part, or else whose gradient differs most."]
      mfu_measured: [Of measured peak, share, The model's arithmetic over the most that large matrix products reached on this machine.]
      power_w: ["Power, W", W, The mean draw of all its GPUs.]
      joules_per_sample: [J/sample, J, The energy that its GPUs spend on one sample.]
      max_batch: [Largest batch, count, "The largest batch that fitted one rank, under `batch: max`."]
      reason: &reason [Cause, text, "Why it is not `ok`, was ruled out, or did not pass parity."]
      evidence: [Evidence, text, What its runs showed of each switch.]
      notes: &notes [Notes, text, What a reader must know before relying on its figures.]
      rounds: [Rounds, count, "The rounds that its speed-up pairs, or else all that it ran in."]
      measured: [Measured, text, "`in turns` with the other points, a few steps at a time; `alone`; or both."]
      others_share: &others [Other processes, share, The part of the cores' time that went to other processes meanwhile.]
      out_of_memory_step: [Runs out at, count, The step at which memory that grows with every step would run out.]
      parity_step: [Parts at step, count, The first step in which the two differ by more than rounding.]
      samples_per_step: [Samples per step, samples, Of all ranks together.]
      samples_counted: [Counted as, text, How a script's samples were counted.]
      evaluation_s: ["Evaluation, s", s, What the calls that evaluate took in one timed window.]
      cost_per_million_samples: [Cost per million samples, money, "What training on them costs, in the currency of `price_per_hour`."]
      search: [Search, word, "What became of it in a search: `winner`, `leaner`, `tried` or `ruled out`."]
      payback_steps: [Pays back after, count, The steps after which a faster point has made up for compiling.]
      bound: [Bound, text, What takes the largest part of its step.]
      bound_share: [Bound's share, share, That part of the step.]
      bound_most_gain: [Most gain, ratio, The speed-up if that part took no time at all. It is empty if the rest is under 1%.]
      bound_cure: [To try, text, What may shorten that part.]
      parity_worst_error: [Worst tensor's error, relative error, How far the gradient of one parameter differs at most.]
      unit: [Unit, word, "What its speed-up counts: `samples`, `tokens` or `steps`."]
      steps_seen: [Steps seen, count, "How far into the training stepbench looked, with fast-forwarded steps."]
      total_steps: [Steps in all, count, "The length of the whole run, as the script shows it or the config gives it."]
      startup_s: ["Start-up, s", s, "What happens once in a script's run: its launch, its warm-up and its end."]
      run_s: ["Whole run, s", s, "The forecast of a complete run, with its start-up."]
      run_cost: [Cost of the run, money, "What that run costs, in the currency of `price_per_hour`."]
      target: [Target, number, "In a race, the loss or metric that is to be reached."]
      time_to_target_s: ["To the target, s", s, "The median time to it over the seeds. It is empty unless most of them got there."]
      steps_to_target: [Steps to it, count, The median number of steps to the target.]
      samples_to_target: [Samples to it, count, The median number of samples to the target.]
      cost_to_target: [Cost to it, money, "What that time costs, in the currency of `price_per_hour`."]
    further:
      evaluation_ms_per_step: ["Evaluation, ms a step", ms, What evaluation adds to the average step.]
      saving_ms_per_step: ["Saving, ms a step", ms, What saving adds to the average step.]
      compiling_ms_per_step: ["Compiling, ms a step", ms, What compiling after the warm-up adds to the average step.]
      inference_ms_per_step: ["Inference, ms a step", ms, "What other bursts of calls without gradients add, such as rollouts."]
      epochs_ms_per_step: ["Epochs' starts, ms a step", ms, What starting a loader anew adds to the average step.]
      garbage_ms_per_step: ["Garbage collection, ms a step", ms, What Python's full collections add to the average step.]
      pauses_ms_per_step: ["Other pauses, ms a step", ms, What long or regular pauses without a known cause add.]
      growth_ms_per_step: ["Growth, ms a step", ms, "What the plain step gains over the run, where it keeps growing."]
      gemm_ms: ["GEMM alone, ms", ms, "In `tp_overlap`: the matrix product with no communication."]
      comm_ms: ["Communication alone, ms", ms, "In `tp_overlap`: the collective with no product."]
      serial_ms: ["In series, ms", ms, "In `tp_overlap`: the one after the other."]
      overlapped_ms: ["As scheduled, ms", ms, "In `tp_overlap`: both, under the point's schedule."]
      overlap_speedup: [Overlap's speed-up, ratio, The time in series over the time as scheduled.]
      overlap_ceiling: [Most from overlap, ratio, "The speed-up if the shorter of the product and the collective were wholly hidden behind the longer. A higher one has another cause."]
      comm_hidden_share: [Communication hidden, share, "The time saved, over that of the communication alone."]
      tflops_per_rank: [TFLOP/s per rank, TFLOP/s, One rank's arithmetic over the time as scheduled.]
      bus_gb_per_s: ["Bus, GB/s", GB/s, The bytes that one rank receives over the time of the communication alone.]
      <unit>_per_s: &units [<unit>/s, <unit>/s, "The speed in another unit, such as tokens. Padding counts only in a unit that is called padded."]
      set.<name>: [<name>, text, "The value of the setting of that name, for each setting that varies among the points."]

  runs:
    row: run
    columns:
      <<: *place
      repeat: &repeat [Run, count, "The run's number among those of its point, from 1."]
      run_id: &run [Run id, name, What `stepbench repeat` takes.]
      status: *status
      reason: [Cause, text, Why it is not `ok`.]
      started: [Started, UTC, When it started.]
      finished: [Finished, UTC, When it ended.]
      samples_per_s: *rate
      step_ms: *step
      first_loss: [First loss, loss, The loss of its first step.]
      final_loss: [Last loss, loss, The loss of its last step.]
      path: [Folder, name, Where its record and its logs lie.]
      warnings: [Warnings, text, What may have disturbed it.]
      timed_s: ["Timed, s", s, "The length of its timed steps, without their chores."]
      round: [Round, name, Runs of one round were measured side by side and are paired.]
      others_share: *others
      time_to_target_s: ["To the target, s", s, "In a race, its time to the target. It is empty if the run never got there, or has set the target."]
      steps_to_target: [Steps to it, count, Its steps to the target.]
      ending: [Ending, name, "In a race, whether it `finished`, `diverged`, or was `cut` short."]
    further:
      <unit>_per_s: *units
      command: [Command, name, On a page only. It measures this run again.]

  steps:
    row: step and rank
    columns:
      <<: *place
      repeat: *repeat
      rank: *rank
      step: [Step, count, "The step's number, from 1, or as an imported log gives it."]
      timed: [Timed, true or false, False in the warm-up.]
      step_ms: ["Step, ms", ms, This step's time on this rank.]
      loss: [Loss, loss, This rank's loss. It is empty where it is not finite.]
      lr: [Learning rate, rate, The optimiser's learning rate.]
      skipped: [Skipped, true or false, "The update was dropped, since fp16 overflowed."]
      samples_per_s: [Samples/s, samples/s, One reading of a command that prints rates.]
      run_id: *run
      disturbed: [Disturbed, true or false, "It is left out, since another process took a core in its turn."]
      set_aside: [Set aside, true or false, "In a run of an earlier release, it was left out for a chore."]

  kernels:
    row: kernel and rank
    columns:
      <<: *profile
      name: &kernel [Kernel, name, "A routine that ran on the device. On a CPU it is an operator, with its own time."]
      category: &category [Category, text, "The kind of work, such as `gemm` for matrix products."]
      calls: &calls [Calls, count, How often it ran in the whole profile.]
      total_ns: &total ["Time, ns", ns, Its time in the whole profile.]
      steps: &steps [Steps, count, "The steps that the profile holds, where that is known."]
    further:
      operator: [Operator, name, "The operator that launched it, where its name leaves its category in doubt."]

  timelines:
    row: profile and rank
    columns:
      <<: *profile
      steps: *steps
      span_ns: ["Span, ns", ns, "From the first kernel to the last. Compute, the two exposed parts and idle time add up to it."]
      idle_ns: ["Idle, ns", ns, The time in which the device ran nothing.]
      compute_ns: ["Compute, ns", ns, The time in which it computed.]
      comm_ns: ["Communication, ns", ns, The time in which it communicated with other devices.]
      exposed_comm_ns: ["Exposed communication, ns", ns, The part of that beside which it computed nothing.]
      exposed_copy_ns: ["Exposed copies, ns", ns, The time in which it only copied memory.]
      overlap_share: &hidden [Communication hidden, share, The part of the communication that ran beside compute.]

  gemms:
    row: shape of matrix product and rank
    columns:
      <<: *profile
      steps: *steps
      batch: [Batch, count, The products in one call.]
      m: [M, count, The rows of the result.]
      n: [N, count, The columns of the result.]
      k: [K, count, The length that is summed over.]
      dtype: [Type, text, The type of its inputs.]
      calls: *calls
      total_ns: *total
      tflops: [TFLOP/s, TFLOP/s, The trillions of operations a second that it reached.]
      flops_per_byte: [FLOPs per byte, FLOPs/B, Its arithmetic over the size of its three matrices.]
      roof_tflops: ["Roof, TFLOP/s", TFLOP/s, The most that the device's arithmetic and memory allow for this shape.]
      roof_share: [Of its roof, share, What it reached over the most that the device allows for this shape.]
      misaligned: [Misaligned, text, Those of its sizes that do not suit the tensor cores.]
    further:
      roof: [Roof, text, "On a page only. What sets the limit: `memory` or `arithmetic`."]

  why:
    row: term of the difference from the baseline
    columns:
      <<: *place
      against: &against [Against, text, The point that it is set against.]
      kind: [Kind, text, "`kernel` rows add up to the `category` rows. Those and the `rest` add up to the `total`."]
      name: [Part, name, "A kernel, a category of kernels, or another part of the step."]
      category: *category
      before_ms: ["Before, ms", ms, "Its time in the point that it is set against, for one rank, and per step if steps are known."]
      after_ms: ["After, ms", ms, Its time in this point.]
      change_ms: &change ["Change, ms", ± ms, After less before. Below zero is time saved.]
      old_names: [Kernels before, text, "The kernels behind it, one to a line, where the two sides give the same work different names."]
      new_names: [Kernels after, text, The same in this point.]

  ladder:
    row: single change
    columns:
      <<: *place
      kind: [Added, text, "In order, on top of the changes before it (`rung`), or last, on top of all others (`left_out`)."]
      change: [Change, text, The settings in which the two points differ.]
      against: *against
      speedup: *speedup
      speedup_low: *low
      speedup_high: *high
      verdict: *verdict
      more_repeats: *more

# These download from a page. So do parts of the files above.
pages:
  evidence:
    row: switch of a point
    columns:
      point: *point
      switch: [Switch, name, A setting that should change only the speed.]
      state: [Evidence, word, Whether the runs show that it changed what was executed.]
      seen: [Seen in the run, text, "What really ran, whatever was asked for."]

  profile:
    row: kernel of a point
    columns:
      name: *kernel
      category: *category
      calls: [Calls, calls, "For one rank, and per step if steps are known."]
      ms: ["Time, ms", ms, "Under the profiler, for one rank, and per step if steps are known."]
      share: [Share, share, Of all kernels' time.]

  ranks:
    row: rank of a profile
    columns:
      rank: *rank
      compute_ms: ["Compute, ms", ms, The time in which the device computed.]
      exposed_communication_ms: ["Exposed communication, ms", ms, The time in which it communicated and computed nothing.]
      exposed_copies_ms: ["Exposed copies, ms", ms, The time in which it only copied memory.]
      idle_ms: ["Idle, ms", ms, The time in which it ran nothing.]
      overlap_share: *hidden

  tuning:
    row: tuned matrix product
    columns:
      operator: [Operator, name, The kind of product.]
      shape: [Shape, name, Its sizes and layout.]
      solution: [Solution, name, The fastest implementation that tuning found.]
      ranks: [Ranks, text, The ranks that chose it.]
      ms: [ms per call, ms, Its time on the first of them.]

  machine:
    row: machine card
    columns:
      card: ["Measured, per rank", text, The devices that were measured.]
      memory_gb_per_s: ["Memory, GB/s", GB/s, The speed of copying within one device's memory.]
      all_reduce_gb_per_s: ["All-reduce, GB/s", GB/s, The speed of summing a tensor over all ranks.]
    further:
      <type>_tflops: ["<type> GEMM, TFLOP/s", TFLOP/s, The trillions of operations a second that large matrix products reached.]

  skipped:
    row: input that a dataset left out
    columns:
      input: [Input, name, A file or a record.]
      reason: [Cause, text, Why it could not be used.]

  compare:
    row: point of both sweeps
    columns:
      point: *point
      finding: [Finding, word, "`regression`, `holds`, `unjudged`, or `not_ok` if it did not work in the old sweep."]
      parity: [Parity, word, Whether it computes in the new sweep what it did in the old one.]
      verdict: *verdict
      speedup: [Speed-up, ratio, Its new speed over its old one. Below 1 is slower.]
      speedup_low: *low
      speedup_high: *high
      old_samples_per_s: [Old samples/s, samples/s, The samples that it trained in a second in the old sweep.]
      new_samples_per_s: [New samples/s, samples/s, The same in the new sweep.]
      old_peak_memory_mb: [Old MiB, MiB, The most memory on its fullest rank in the old sweep.]
      new_peak_memory_mb: [New MiB, MiB, The same in the new sweep.]
      notes: *notes

  changes:
    row: difference between two sweeps
    columns:
      what: [What, text, "Hardware, a library, a variable, a dataset or a file."]
      old: [Old, text, Its value in the old sweep. A file or a dataset is given by a digest of its content.]
      new: [New, text, Its value in the new sweep.]

  logs:
    row: figure of two logs
    columns:
      figure: [Figure, text, "A rate, or another fact of the run."]
      old: [Old, text, Its value in the old log.]
      new: [New, text, Its value in the new log.]

  diff:
    row: kernel or category of two profiles
    columns:
      name: [Part, name, "A kernel, a category of kernels, or a part of the device's time."]
      category: *category
      matched_by: [Matched by, text, "What the two sides share: the `name`, the `operator` and its shapes, the `category`, or `nothing`."]
      change_ms: *change
      old_ms: ["Old, ms", ms, "Its time in the old profile, for one device, and per step if steps are known."]
      new_ms: ["New, ms", ms, The same in the new profile.]
      old_names: [Old kernels, text, "The kernels behind it in the old profile, one to a line, where it is not one kernel."]
      new_names: [New kernels, text, The same in the new profile.]
