# Kernel categories. Patterns are regular expressions, matched anywhere and in any letter case.
# They see the function's name with its namespaces. Where that has no match, or is one of torch's generic element-wise
# kernels, they see its template arguments too. They never see the types of its parameters.
# The first entry with a match wins, so a category may stand twice. A kernel without a match is `other`.
- communication:
    - '^(nccl|rccl|msccl|hccl|mccl)|(n|ms)ccl(Dev|Sym\w*)?Kernel'
    - '^(gloo:|c10d::(?!checkForNaN)|record_param_comms)'
    # NVSHMEM, rocSHMEM and Transformer Engine's userbuffers.
    - '(nv|roc)_?shmem|_on_stream_kernel|userbuffers_|kuserbuffers'
    # Experts' tokens: DeepEP and its ports, less what only counts or sorts them, then MORI and TensorRT-LLM.
    - '\b(deep_ep|dpsk::ep|hybrid_ep|int(er|ra)node(_ll)?)::(?!.*(layout|permute|scan))|\b(notify_dispatch|cached_notify)'
    - '\bEp(Dispatch|Combine)|moeA2A(Dispatch|Combine)'
# A generated kernel is named after every operator around it, such as the convolution whose bias it adds.
- normalisation: ['^triton_(red|per)_.*(layer|batch|group|rms)_?norm']
- softmax: ['^triton_(red|per)_.*softmax']
- reduction: ['^triton_(red|per|spl)_']
- element-wise: ['^triton_poi_']
- gemm: ['^triton_tem_.*_(add|b|badd)?mm(_|$)']
- optimiser: ['^triton_for_', ' in Optimizer\.step$']
# A kernel that is named after a collective, as those of symmetric memory and custom all-reduces are. One that is
# fused with a GEMM computes, and FSDP's `all_gather_copy_in` copies.
- communication:
    - '^(?!.*(gemm|matmul|copy)).*(?<!sm)(all_?(reduce|gather|to_?all|2all)|reduce_?scatter)'
    - 'cross_device_reduce|quickreduce::|multimem_|^symm_mem::(?!.*matmul)|\b(put|wait)_signal_kernel'
- attention:
    - 'attention|attn|flash_?(fwd|bwd)|flash::|fmha|sdpa|^bwd_(kernel_(dk_dv|dq|fuse)|preprocess)'
- normalisation:
    - '(layer|batch|group|instance|rms)_?norm|(?<![a-z])bn_(fw|bw)|GammaBeta|RowwiseMoments|\bln_(fwd|bwd)'
    - 'cuComputeGradInput|ComputeInternalGradients|ComputeFusedParams'
- copy:
    - 'n(chw|hwc)To(Nhwc|Nchw)|\bbatched_transpose|(?<!aten::)\btranspose(_|$)|tensorTransform|AddPadding|^__amd_rocclr_'
- convolution:
    - 'conv(?!ert|ersion)|fprop|dgrad|wgrad|winograd|im2d?col|col2im|[sh]\d*cudnn|^igemm_(fwd|bwd|wrw)'
    - 'implicit_gemm|xdlops_bwd_weight|fft[12]d|flip_filter|cudnn::cnn|pointwise_mult_and_sum_complex'
# FBGEMM's lookups name the optimiser that is fused into them.
- embedding: ['split_embedding']
- gemm:
    - '(?<!fb)gemm|gemv|^Cijk_|nvjet|matmul|splitKreduce|^triton_(tem_|b?mm)|mul_mat|\bdot_kernel'
    - '^bmm_\w*_t\d+x\d+x\d+|grouped_mm|_int_mm|fused_moe_kernel'
    - '^aten::(_scaled_)?(mm|addmm_?|bmm|baddbmm|linear|_addmm_activation|addmv_?|mv|dot)$|^mkldnn::_linear'
- optimiser:
    - '(?<!h)adam|lamb(?!da|ert)|sgd|adagrad|rmsprop|multi_tensor|_foreach_|optimizer'
- softmax: ['soft_?max']
- embedding:
    - '(?<!rotary_)embedding|bounds_check_indices|index_?select|indexFunc|_embs_|compute_grad_weight|sum_and_scatter|krn_partial'
- copy:
    - 'copy|memcpy|memset|FillFunctor|SubTensorOpWith(Scalar|SubTensor|CastTensor)|transpose_?(readWrite|kernel)'
    - '^aten::(cat|stack|clone|contiguous|fill_|zero_|zeros(_like)?|new_zeros|constant_pad_nd|repeat|flip|roll)$'
- reduction:
    - 'reduce|reduction|nll_loss|ctc_loss|pool|scan|sort|topk|cub::|rocprim::'
    - '^aten::(sum|mean|a?max|a?min|argmax|all|any|cumsum|var_mean|norm|linalg_vector_norm)$'
- element-wise:
    - 'elementwise|elemWise|dropout|pointwise|gelu|silu|relu|swiglu|rotary|act_and_mul|upsample'
    - '(?<![a-z])cast|quant(?!ile|um)'
    - '(op|add)_?(generic_)?tensor|Op\dd?Tensor|scale(Packed)?Tensor|gather|scatter|index'
    - '^aten::_?(abs|add|addcdiv|addcmul|bernoulli|clamp(_min|_max)?|cos|div|eq|erf|exp|expm1|ge|glu|gt|le|lerp)(_|_backward)?$'
    - '^aten::(log|logical_not|lt|masked_fill|mul|ne|neg|normal|pow|random|reciprocal|r?sqrt|r?sub|sigmoid|sin)(_|_backward)?$'
    - '^aten::(tanh|threshold|uniform|where)(_|_backward)?$'
- embedding: ['fbgemm_gpu::']
