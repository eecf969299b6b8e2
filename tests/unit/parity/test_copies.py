import torch

from stepbench.worker.parity.copies import CopyWatch


def test_a_stale_output_of_a_cuda_graph_is_passed_over():
    watch = CopyWatch([weight := torch.ones(3, 7)])
    stale, snapshot = weight.clone(), weight.clone()
    torch._C._set_throw_on_mutable_data_ptr(stale)  # Inductor makes its outputs raise so after a replay.
    weight += 0.1
    watch.note()
    assert watch.find().unmoved == len([snapshot])
