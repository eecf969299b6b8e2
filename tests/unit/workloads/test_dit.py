import numpy as np
import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

import engines
from stepbench.workloads.dit.diffusion import Diffusion
from stepbench.workloads.dit.model import DiT, training_flops
from stepbench.workloads.dit.settings import SIZES
from sweeps import extract_all, plan_experiment

# Parameters, and forward GMACs as the paper's table 4 gives them.
PUBLISHED = {
    ("S/8", 256): (33_148_160, 0.36),
    ("S/4", 256): (32_945_024, 1.41),
    ("S/2", 256): (32_963_360, 6.06),
    ("B/8", 256): (130_881_536, 1.42),
    ("B/4", 256): (130_475_648, 5.56),
    ("B/2", 256): (130_512_416, 23.01),
    ("L/8", 256): (458_594_816, 5.01),
    ("L/4", 256): (458_053_760, 19.70),
    ("L/2", 256): (458_102_816, 80.71),
    ("XL/8", 256): (675_683_072, 7.39),
    ("XL/4", 256): (675_074_432, 29.05),
    ("XL/2", 256): (675_129_632, 118.64),
    ("XL/2", 512): (676_014_368, 524.60),
}


@pytest.mark.parametrize(("name", "pixels"), PUBLISHED)
def test_parameters_and_flops_are_the_published_ones(name, pixels):
    parameters, gmacs = PUBLISHED[name, pixels]
    with torch.device("meta"):
        assert sum(each.numel() for each in DiT(SIZES[f"DiT-{name}"], pixels // 8).parameters()) == parameters
    assert training_flops(SIZES[f"DiT-{name}"], pixels // 8) / 6e9 == pytest.approx(gmacs, rel=0.01)


def test_flops_are_three_times_the_forward_pass_that_torch_counts():
    task = engines.task("dit", model="tiny", batch=2)
    batch, model = next(task.batches()), task.model()
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        task.loss(model, batch)
    assert task.work(batch)["flops"] == 3 * counter.get_total_flops()


@pytest.mark.parametrize("side", [32, 64])
def test_outputs_equal_those_of_diffusers(side):
    from diffusers import DiTTransformer2DModel

    torch.manual_seed(0)
    ours = DiT(SIZES["tiny"], side)
    for parameter in ours.parameters():
        if parameter.requires_grad:
            torch.nn.init.normal_(parameter, std=0.1)
    theirs = DiTTransformer2DModel(
        2, 32, out_channels=8, num_layers=2, sample_size=side, patch_size=4, norm_eps=1e-6
    )
    pairs = [
        (theirs.pos_embed.proj, ours.patches),
        (theirs.proj_out_1, ours.modulation),
        (theirs.proj_out_2, ours.out),
    ]
    for their_block, block in zip(theirs.transformer_blocks, ours.blocks, strict=True):
        # Diffusers repeats the embedders in every block, and spaces its time frequencies unlike the paper.
        embedders, attention = their_block.norm1.emb, their_block.attn1
        embedders.time_proj.downscale_freq_shift = 0
        pairs += [
            (embedders.timestep_embedder.linear_1, ours.time_in),
            (embedders.timestep_embedder.linear_2, ours.time_out),
            (embedders.class_embedder.embedding_table, ours.labels),
            (their_block.norm1.linear, block.modulation),
            (attention.to_out[0], block.attention_out),
            (their_block.ff.net[0].proj, block.up),
            (their_block.ff.net[2], block.down),
        ]
        for index, part in enumerate([attention.to_q, attention.to_k, attention.to_v]):
            part.load_state_dict(
                {name: value.chunk(3)[index] for name, value in block.qkv.state_dict().items()}
            )
    for target, source in pairs:
        shapes = target.state_dict()
        target.load_state_dict(
            {name: value.view_as(shapes[name]) for name, value in source.state_dict().items()}
        )

    inputs = torch.randn(3, 4, side, side), torch.tensor([0, 417, 999]), torch.tensor([5, 999, 1000])
    assert engines.relative_error([ours(*inputs)], [theirs.eval()(*inputs).sample]) < 1e-4


def textbook_loss(output, clean, time, noise):
    """One image, in float64, by way of the predicted clean latent and both posterior means."""
    beta = torch.linspace(1e-4, 0.02, 1000, dtype=torch.float64)
    bar = torch.cumprod(1 - beta, 0)
    bar_before = bar[time - 1] if time else torch.tensor(1.0, dtype=torch.float64)
    noised = bar[time].sqrt() * clean + (1 - bar[time]).sqrt() * noise

    def mean_given(start):
        weighted = (
            beta[time] * bar_before.sqrt() * start + (1 - bar_before) * (1 - beta[time]).sqrt() * noised
        )
        return weighted / (1 - bar[time])

    clipped = max(time, 1)
    true_variance = beta[clipped] * (1 - bar[clipped - 1]) / (1 - bar[clipped])
    fraction = (output[4:] + 1) / 2
    deviation = (beta[time] ** fraction * true_variance ** (1 - fraction)).sqrt()
    mean = mean_given((noised - (1 - bar[time]).sqrt() * output[:4].detach()) / bar[time].sqrt())
    if time:
        normal = torch.distributions.Normal
        nats = torch.distributions.kl_divergence(
            normal(mean_given(clean), true_variance.sqrt()), normal(mean, deviation)
        )
    else:
        edges = [(clean + half - mean) / deviation for half in (-1 / 255, 1 / 255)]
        below, above = (torch.nn.functional.gelu(edge, approximate="tanh") / edge for edge in edges)
        mass = torch.where(clean < -0.999, above, torch.where(clean > 0.999, 1 - below, above - below))
        nats = -mass.clamp(min=1e-12).log()
    return noised, (noise - output[:4]).square().mean(), nats.mean() / np.log(2)


@pytest.mark.parametrize("time", [0, 1, 2, 50, 500, 999])
def test_the_loss_and_its_gradient_equal_a_float64_calculation(time):
    torch.manual_seed(time)
    clean, noise = torch.randn(2, 4, 8, 8)
    output = (0.3 * torch.randn(8, 8, 8) + torch.cat([noise, 0 * noise])).requires_grad_()
    exact = output.detach().double().requires_grad_()
    noised, mse, variational = textbook_loss(exact, clean.double(), time, noise.double())

    def predict(given):
        assert engines.relative_error([given], [noised]) < 1e-6
        return output[None]

    loss = Diffusion(engines.CPU).loss(predict, clean[None], torch.tensor([time]), noise[None])
    (loss + mse + variational).backward()
    assert loss.item() == pytest.approx((mse + variational).item(), rel=1e-5)
    # The variational term is small beside the MSE, and alone trains the last four channels.
    for channels in (slice(4), slice(4, 8)):
        assert engines.relative_error([output.grad[channels]], [exact.grad[channels]]) < 1e-3


def test_the_loss_starts_near_one_and_falls_on_the_sample_images():
    settings = {"model": "tiny", "data": "sample", "batch": 16, "lr": 0.003}
    trainer = engines.trainer("dit", extract_all(plan_experiment("dit", settings=settings))[0], **settings)
    losses = [trainer.step().loss.item() for _ in range(80)]
    assert losses[0] == pytest.approx(1, abs=0.1)
    assert np.mean(losses[-10:]) < 0.5


def test_the_moving_average_follows_every_step_unless_it_is_off():
    trainer = engines.trainer("dit", model="tiny", lr=0.1)
    trainer.step()
    (average,) = (
        a
        for a, p in zip(trainer.workload.average, trainer.parameters, strict=True)
        if p is trainer.model.out.weight
    )
    assert engines.relative_error([average], [1e-4 * trainer.model.out.weight]) < 1e-3
    assert not engines.trainer("dit", model="tiny", ema=False).workload.average


def test_a_tenth_of_the_labels_is_dropped():
    task, seen = engines.task("dit", model="tiny", batch=2000), []

    def model(noised, times, labels):
        seen.append(labels)
        return noised.repeat(1, 2, 1, 1)

    task.loss(model, next(task.batches()))
    assert (seen[0] == 1000).float().mean() == pytest.approx(0.1, abs=0.025)
