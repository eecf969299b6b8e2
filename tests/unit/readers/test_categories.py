from pathlib import Path

import pytest

from stepbench.errors import InputError
from stepbench.readers.categories import Categories, read_rules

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
