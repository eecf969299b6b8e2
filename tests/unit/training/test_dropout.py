import pytest
import torch
from torch.utils.checkpoint import checkpoint

from stepbench.training.dropout import Dropout, attention


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_elements_are_dropped_independently_at_the_rate_and_the_mean_stays(rate):
    torch.manual_seed(0)
    layer, x = Dropout(rate), torch.ones(1001, 999)
    first, second = layer(x), layer(x)
    assert first.unique().tolist() == pytest.approx([0, 1 / (1 - rate)], rel=1e-4)
    gone = first == 0
    assert gone.float().mean() == pytest.approx(rate, abs=0.002)
    for both in (gone & (second == 0), gone[:, 1:] & gone[:, :-1]):
        assert both.float().mean() == pytest.approx(rate**2, abs=0.002)
    assert torch.equal(layer.eval()(x), x)


def test_a_recomputed_block_has_the_same_mask():
    x = torch.ones(1000, requires_grad=True)
    output = checkpoint(Dropout(0.5), x, use_reentrant=False)
    output.sum().backward()
    assert torch.equal(x.grad, output)


def test_attention_drops_torchs_own_weights():
    torch.manual_seed(0)
    q, k = torch.randn(2, 8, 4, 32, 32)
    identity, mask = torch.eye(32).expand_as(q), torch.arange(32)[None] < 20
    weights = torch.nn.functional.scaled_dot_product_attention(q, k, identity, mask)
    dropped = attention(q, k, identity, mask, Dropout(0.5))
    assert (dropped[..., :20] == 0).float().mean() == pytest.approx(0.5, abs=0.02)
    torch.testing.assert_close(dropped, 2 * weights * (dropped != 0))
