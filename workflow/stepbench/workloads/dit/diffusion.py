"""The hybrid loss of Nichol and Dhariwal (2021): noise MSE, plus a variational term for the variance."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

TIMES = 1000
_HALF_BIN = 1 / 255


class Diffusion:
    def __init__(self, device: torch.device) -> None:
        beta = torch.linspace(1e-4, 0.02, TIMES, dtype=torch.float64)
        kept = (1 - beta).cumprod(0)
        posterior_variance = beta * (1 - torch.cat([kept.new_ones(1), kept[:-1]])) / (1 - kept)
        posterior_variance[0] = posterior_variance[1]  # it is 0 there
        # The posterior's mean is linear in the noise: (x_t - beta / sqrt(1 - kept) x noise) / sqrt(1 - beta).
        mean_per_noise = beta / ((1 - kept) * (1 - beta)).sqrt()
        table = [
            kept.sqrt(),
            (1 - kept).sqrt(),
            (beta / posterior_variance).log(),
            posterior_variance.log(),
            mean_per_noise,
        ]
        self._table = torch.stack(table).to(device, torch.float32)[..., None, None, None]

    def loss(
        self, predict: Callable[[Tensor], Tensor], clean: Tensor, times: Tensor, noise: Tensor
    ) -> Tensor:
        """clean and noise: [batch, 4, side, side]; times: [batch]. `predict` takes the noised latents."""
        signal, spread, log_span, log_posterior, mean_per_noise = self._table[:, times]
        predicted, value = predict(signal * clean + spread * noise).float().chunk(2, 1)
        error = predicted - noise

        # The value places the log variance between the posterior's (at -1) and beta's (at 1).
        excess = (value + 1) / 2 * log_span
        log_variance = log_posterior + excess
        # The true posterior's mean less the model's. At time 0 the true one is the clean latent itself.
        gap = mean_per_noise * error.detach()
        divergence = (excess + torch.expm1(-excess) + gap.square() * torch.exp(-log_variance)) / 2
        nats = torch.where(times.view(-1, 1, 1, 1) == 0, _binned_nll(clean, gap, log_variance), divergence)
        return error.square().mean() + nats.mean() / math.log(2)


def _binned_nll(clean: Tensor, gap: Tensor, log_variance: Tensor) -> Tensor:
    """Gives the negative log-likelihood of a Gaussian cut into 256 bins over [-1, 1], the outer two open."""
    per_deviation = torch.exp(-log_variance / 2)
    upper = torch.where(clean > 0.999, 1, _normal_cdf((gap + _HALF_BIN) * per_deviation))
    lower = torch.where(clean < -0.999, 0, _normal_cdf((gap - _HALF_BIN) * per_deviation))
    return -(upper - lower).clamp(min=1e-12).log()


def _normal_cdf(x: Tensor) -> Tensor:
    return (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2
