"""Encodes images with a diffusers VAE, on the GPU where there is one."""

import numpy as np
import torch
from numpy.typing import NDArray

from stepbench.errors import InputError


class VaeEncoder:
    def __init__(self, name: str, seed: int) -> None:
        """Loads the VAE from `name`, which is a folder or a hub name."""
        from diffusers import AutoencoderKL

        self._device = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
        self._random = torch.Generator().manual_seed(seed)
        try:
            vae = AutoencoderKL.from_pretrained(name, use_safetensors=True, low_cpu_mem_usage=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"encoder '{name}' cannot be loaded ({str(error).splitlines()[0]}); name a folder or hub "
                "model that holds an AutoencoderKL in safetensors, or use `encoder: pixels`"
            ) from None
        self._vae = vae.to(self._device).eval()
        channels, shrink = vae.config.latent_channels, 2 ** (len(vae.config.block_out_channels) - 1)
        if (channels, shrink) != (4, 8):
            raise InputError(
                f"encoder '{name}' gives {channels} channels at 1/{shrink} size; DiT needs 4 at 1/8"
            )

    @torch.inference_mode()
    def __call__(self, images: NDArray[np.uint8]) -> NDArray[np.float32]:
        """images: [batch, side, side, 3]. Gives one scaled sample of each posterior."""
        pixels = torch.from_numpy(images).to(self._device).permute(0, 3, 1, 2).contiguous() / 127.5 - 1
        latents = self._vae.encode(pixels).latent_dist.sample(self._random)
        return (latents * self._vae.config.scaling_factor).cpu().numpy()
