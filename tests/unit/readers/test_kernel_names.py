import pytest

from stepbench.readers.kernel_names import shortened

UNNAMED = "at::native::(anonymous namespace)::"
FOR_EACH = f"void {UNNAMED}multi_tensor_apply_kernel<{UNNAMED}TensorListMetadata<1>, {UNNAMED}"


@pytest.mark.parametrize(
    ("name", "short"),
    [
        (
            f"{FOR_EACH}BinaryOpScalarFunctor<float, 1, 1, 0>, std::multiplies<float>, float>(int, float)",
            "multi_tensor_apply_kernel<BinaryOpScalarFunctor, multiplies>",
        ),
        (
            f"{FOR_EACH}BinaryOpScalarFunctor<float, 1, 1, 0>, std::plus<float>, float>(int, float)",
            "multi_tensor_apply_kernel<BinaryOpScalarFunctor, plus>",
        ),
        (
            "void at::native::vectorized_elementwise_kernel<4, at::native::GeluCUDAKernelImpl(at::GeluType)::"
            "{lambda()#2}::operator()() const::{lambda(float)#1}, std::array<char*, 2ul> >(int)",
            "vectorized_elementwise_kernel<GeluCUDAKernelImpl>",
        ),
        (
            "void at::native::vectorized_elementwise_kernel<(int)4, at::native::log_kernel_cuda(at::Iter &)::"
            "[lambda() (instance 2)]::operator ()() const::[lambda(float) (instance 1)], "
            "Array<char *, 2>>(int)",
            "vectorized_elementwise_kernel<4, log_kernel_cuda, Array<char *, 2>>",
        ),
        (
            "void at::native::elementwise_kernel<128, at::native::silu_kernel(at::TensorIteratorBase&)::"
            "'lambda'()::operator()() const::'lambda0'(float)>(int)",
            "elementwise_kernel<128, silu_kernel>",
        ),
        (
            "void cudnn::bn_bw_kernel<float, 512, true>(float, float, cudnnTensorStruct, float const*)",
            "bn_bw_kernel<float, 512, true>",
        ),
        ("(" + "x" * 80, "(" + "x" * 66 + "..."),
        ("void scale<float, 4>(float*)", "void scale<float, 4>(float*)"),
        ("gemm_" + "128x" * 30, "gemm_" + "128x" * 15 + "12..."),
    ],
)
def test_a_long_name_keeps_the_words_that_tell_it_from_others(name, short):
    assert shortened(name) == short
