import json
from pathlib import Path

import pytest

from stepbench.errors import InputError
from stepbench.readers.categories import Categories, read_rules
from traces import launching

EXAMPLES = {
    "gemm": [
        "volta_sgemm_64x64_nn",
        "Cijk_Ailk_Bljk_HB",
        "nvjet_tst_64x8",
        "aten::addmm",
        "triton_tem_fused_0",
        "triton_tem_fused_addmm_native_layer_norm_t_view_1",
    ],
    "attention": ["flash_fwd_kernel<cutlass::half_t>", "fmha_cutlassF<gemm>", "attn_fwd"],
    "convolution": ["sm90_xmma_wgrad_implicit_gemm", "igemm_fwd_gtcx", "aten::mkldnn_convolution"],
    "communication": ["mscclKernel_Sum", "_Z15mscclKernel_Sum", "ncclDevKernel_AllReduce", "gloo:all_reduce"],
    "normalisation": ["layer_norm_kernel", "_ZN5cudnn8bn_fw_trE", "triton_red_fused_native_layer_norm_1"],
    "softmax": ["cunn_SoftMaxForward<8>", "softmax_warp_backward"],
    "element-wise": ["elementwise_kernel<{lambda(int)#1}>", "triton_poi_fused_convolution_relu_2"],
    "reduction": ["reduce_kernel<512>", "aten::sum"],
    "optimiser": ["LAMBStage1Functor", "multi_tensor_apply_kernel<FusedAdam>"],
    "embedding": ["split_embedding_backward_adagrad<fbgemm_gpu::Half>", "fbgemm_gpu::permute_kernel"],
    "copy": ["nchwToNhwcKernel", "__amd_rocclr_fillBuffer", "elementwise_kernel<direct_copy_kernel>"],
    "other": ["apply<lambda>", "hadamard_transform", "convert_kernel", "hip_stencil"],
}


@pytest.mark.parametrize("category", EXAMPLES)
def test_kernels_fall_into_their_category(category):
    names, categories = EXAMPLES[category], Categories()
    assert {name: categories.of(name) for name in names} == dict.fromkeys(names, category)


def test_a_users_rules_come_first_and_may_add_categories():
    Path("mine.yaml").write_text("routing: [moe_]\nGEMM: my_product\n")
    categories = Categories(read_rules(Path("mine.yaml")))
    assert [categories.of(name) for name in ("MoE_gemm", "my_product", "sgemm")] == [
        "routing",
        "gemm",
        "gemm",
    ]
    assert categories.names == [*list(EXAMPLES)[:-1], "routing", "other"]


@pytest.mark.parametrize(
    ("text", "message"),
    [("- gemm", "should hold"), ("gemm:", "needs patterns"), ("gemm: 'a('", "not a regular expression")],
)
def test_faulty_rules_are_refused_with_the_files_name(text, message):
    Path("mine.yaml").write_text(text)
    with pytest.raises(InputError, match=rf"^mine\.yaml: .*{message}"):
        read_rules(Path("mine.yaml"))


COMMUNICATION = [
    "void dpsk::ep::internode::dispatch<false, 8, true, 8>(int4*, float*, dpsk::ep::internode::SourceMeta*)",
    "void dpsk::ep::internode::combine_ll<3, 10, 7168>(void*, void*, int*)",
    "void deep_ep::intranode::notify_dispatch<8>(int const*, int*)",
    "void deep_ep::elastic::hybrid_combine_impl<true>(void*)",
    "_ZN7deep_ep9internode13cached_notifyILb0EEEviiPi",
    "void primus_turbo::deep_ep::intranode::cached_notify_combine<8>(void**, int*)",
    "hybrid_ep::device_sync_kernel",
    "EpDispatchIntraNodeKernel_bf16",
    "moeA2ACombineKernel",
    "nvshmemi_proxy_rma_entrypoint_blocking",
    "void barrier_on_stream_kernel_threadgroup<(threadgroup_t)1>(int, int)",
    "c10d::nvshmem_extension::allToAllV(void*, void*, long*, unsigned long, int)",
    "rocshmem_putmem_signal_kernel",
    "void (anonymous namespace)::multimem_all_reduce_kernel<c10::BFloat16, 16>(c10::BFloat16*)",
    "void <unnamed>::multimem_all_reduce_kernel<c10::BFloat16, (int)16>(T1 *, unsigned in…",
    "void c10d::symmetric_memory::barrier_kernel(unsigned int**, int, int, int, unsigned long)",
    "void flashinfer::trtllm_mnnvl_allreduce::oneshotAllreduceFusionKernel<8, __nv_bfloat16, false, 0>(...)",
    "allreduce_fusion_kernel_oneshot_lamport",
    "aiter::cross_device_reduce_2stage",
    "quickreduce::allreduce_prototype_twoshot<AllReduceTwoshot<__half, CodecQ4<__half,4>, true>, __half>",
    "RaggedAllToAllKernelImpl",
]


@pytest.mark.parametrize("name", COMMUNICATION)
def test_communication_need_not_be_nccls(name):
    assert Categories().of(name) == "communication"


@pytest.mark.parametrize(
    ("name", "category"),
    [
        ("void deep_ep::layout::get_dispatch_layout<256, 4, 8>(long const*, int*)", "other"),
        ("triton_poi_fused_all_gather_into_tensor_0", "element-wise"),
        ("fsdp::all_gather_copy_in", "copy"),
        ("all_gather_matmul_kernel", "gemm"),
        ("void vllm::rotary_embedding_kernel<c10::Half, true>(long const*)", "element-wise"),
        ("aten::transpose", "other"),
        ("small_reduce_kernel", "reduction"),
        ("void route<ncclDevKernelArgs>(deep_ep::Config)", "other"),
        ("void pack(flash::AttentionParams, cutlass::gemm::GemmCoord)", "other"),
        ("void pack<4>(int, cutlass::gemm::GemmCo…", "other"),
        ("_Z4packN7cutlass4gemm9GemmCoordE", "other"),
        ("void cast_to_fp8<flash::Traits>(float*)", "element-wise"),
        ("void softmax_kernel<cutlass::gemm::GemmShape<1, 2>>(float*)", "softmax"),
        ("_ZN2at13reduce_kernelIN5flash6TraitsEEEvT_", "reduction"),
        ("void grouped_gemm::utils::transpose<512>(char*)", "copy"),
        ("std::enable_if<((8)>(0)), void>::type transpose_kernel<8>(int)", "copy"),
        ("void cutlass::device_kernel<flash::FlashAttnBwd<cutlass::gemm::Shape>>(Params)", "attention"),
        ("_ZN7cutlass6KernelINS_4gemm6kernel4GemmEEEvNT_6ParamsE", "gemm"),
        ("void at::native::vectorized_elementwise_kernel<4, at::native::FillFunctor<float>>(int)", "copy"),
        ("void at::native::elementwise_kernel<mul(ReduceOp&)::{lambda(int)#1}>(int)", "element-wise"),
    ],
)
def test_a_kernel_goes_by_its_own_name_before_its_templates_and_never_by_its_parameters(name, category):
    assert Categories().of(name) == category


def test_a_users_rule_sees_the_whole_name():
    assert Categories([("mine", r"^void .*\(MyParams")]).of("void gemm<4>(MyParams)") == "mine"


def test_an_autograd_function_lends_its_name_only_to_a_kernel_that_may_be_its_work(read):
    calls = {
        ("RopeFlashAttnFunc", "flash_fwd_kernel"): "attention",
        ("RopeFlashAttnFunc", "unheard_of"): "other",
        ("TritonAttention", "_fwd_kernel"): "attention",
        ("TritonAttention", "per_token_cast_to_fp8"): "element-wise",
        ("_AllToAll", "pack_tokens"): "other",
        ("symm_mem::barrier", "next_years_signal"): "communication",
    }
    profile = read(json.dumps(launching([(operator, None, kernel, 5) for operator, kernel in calls])))
    assert [category for _, category in Categories().of_all(profile)] == list(calls.values())
    assert profile.timeline.comm_ns == 5000
