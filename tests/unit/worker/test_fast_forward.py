import torch

from stepbench.worker.attach.fast_forward import replay_of


def leaf_behind(tensor):
    node = tensor.grad_fn
    while node.next_functions:
        node = node.next_functions[0][0]
    return node.variable


def test_a_replayed_output_holds_no_gradient_of_its_size():
    """A script holds its logits until the next step has made new ones, so each copy adds to its peak."""
    logits = replay_of(torch.full((256, 1024), 2.0, requires_grad=True))()
    logits.mul_(3).sum().backward()
    assert logits.shape == (256, 1024) and bool((logits == 6).all())
    assert leaf_behind(logits).grad.untyped_storage().nbytes() == 4
