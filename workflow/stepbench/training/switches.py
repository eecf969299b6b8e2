"""Applies switches to the process and to a plain model, or says why this machine cannot."""

import functools
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from stepbench.errors import Unsupported
from stepbench.training.settings import TrainingSettings

HALF_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}

_NO_ATTENTION_KERNEL = re.compile("No available kernel|No viable backend")
_NOT_DETERMINISTIC = re.compile("does not have a deterministic implementation")


def set_precision(precision: str, device: torch.device) -> None:
    """`fp32` holds for convolutions too, where PyTorch would use TF32 and so pass the fp32 peak."""
    if device.type == "cpu":
        if precision == "tf32":
            raise Unsupported("precision: tf32 is a mode of GPUs; a CPU would compute in fp32")
        return
    card = torch.cuda.get_device_properties(device)
    if torch.version.hip:
        has = {"tf32": card.gcnArchName.startswith(("gfx94", "gfx95"))}
    else:
        has = {"tf32": card.major >= 8, "bf16": card.major >= 8}
    if not has.get(precision, True):
        raise Unsupported(f"precision: the {card.name} has no {precision} arithmetic")
    torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    torch.backends.cudnn.allow_tf32 = precision != "fp32"


def is_emulated(precision: str, device: torch.device) -> bool:
    if device.type != "cpu" or precision not in HALF_TYPES:
        return False
    native = {"bf16": {"avx512_bf16", "amx_bf16", "bf16"}, "fp16": {"avx512_fp16", "amx_fp16", "asimdhp"}}
    return native[precision].isdisjoint(Path("/proc/cpuinfo").read_text().split())


def emulation_warning(precision: str, device: torch.device) -> list[str]:
    return [f"this CPU has no {precision} arithmetic, so torch emulates it"] * is_emulated(precision, device)


def set_attention(backend: str, device: torch.device) -> None:
    if backend in ("efficient", "cudnn", "flash_attn") and device.type == "cpu":
        raise Unsupported(f"attention: {backend} runs only on a GPU")
    if backend == "flash_attn":
        _route_attention_to_flash_attn()
        return
    # These flags govern the CPU's kernels too.
    torch.backends.cuda.enable_math_sdp(backend in ("auto", "math"))
    torch.backends.cuda.enable_flash_sdp(backend in ("auto", "flash"))
    torch.backends.cuda.enable_mem_efficient_sdp(backend in ("auto", "efficient"))
    torch.backends.cuda.enable_cudnn_sdp(backend in ("auto", "cudnn"))


def apply_to_model(model: nn.Module, settings: TrainingSettings) -> None:
    if settings.compile == "blocks":
        _compile_blocks(model, settings)
    if settings.activation_checkpointing:
        for block in blocks(model):
            block.forward = functools.partial(checkpoint, block.forward, use_reentrant=False)
    if settings.compile and settings.compile != "blocks":
        model.compile(mode=None if settings.compile is True else settings.compile)


def _compile_blocks(model: nn.Module, settings: TrainingSettings) -> None:
    """Blocks of one kind and size share a graph."""
    if not (found := blocks(model)):
        raise Unsupported("compile: blocks needs layers that are members of a ModuleList or a Sequential")
    # Past this limit torch would leave blocks uncompiled, with no more than a warning.
    torch._dynamo.config.recompile_limit = max(torch._dynamo.config.recompile_limit, 2 * len(found))
    for block in found:
        block.forward = torch.compile(block.forward, dynamic=settings.shapes_vary() or None)


def blocks(model: nn.Module) -> list[nn.Module]:
    """The repeated layers: the members of the outermost `ModuleList`s or `Sequential`s, by weight."""
    found = [list(_members(model, container)) for container in (nn.ModuleList, nn.Sequential)]
    return max(found, key=lambda members: sum(p.numel() for each in members for p in each.parameters()))


def _members(module: nn.Module, container: type[nn.Module]) -> Iterator[nn.Module]:
    for child in module.children():
        if not isinstance(module, container):
            yield from _members(child, container)
        elif isinstance(child, nn.ModuleList):  # a stage, which is never called itself
            yield from _members(child, nn.ModuleList)
        elif any(True for _ in child.parameters()):
            yield child


@contextmanager
def refusals_as_unsupported(settings: TrainingSettings) -> Iterator[None]:
    """Torch finds out only in the first step, and gives its reasons as warnings."""
    with warnings.catch_warnings(record=True) as caught:
        try:
            yield
        except RuntimeError as error:
            if settings.deterministic and _NOT_DETERMINISTIC.search(str(error)):
                raise Unsupported(f"deterministic: {str(error).split(',')[0]}") from error
            if not _NO_ATTENTION_KERNEL.search(str(error)):
                raise
            raise Unsupported(_attention_refusal(settings, [str(each.message) for each in caught])) from error
    for each in caught:
        warnings.showwarning(each.message, each.category, each.filename, each.lineno)


def _attention_refusal(settings: TrainingSettings, said: list[str]) -> str:
    texts = dict.fromkeys(text.partition(" (Triggered internally")[0] for text in said)
    reasons = [text for text in texts if not re.search("not used because|runtime disabled", text)]
    if settings.device == "cpu":  # where torch gives no reasons
        reasons = ["on a CPU it takes neither dropout of the attention weights nor a learned position bias"]
    why = " ".join(reasons)[:400] or "torch gives no reason"
    return f"attention: {settings.attention} cannot take this model's inputs: {why}"


def _route_attention_to_flash_attn() -> None:
    try:
        from flash_attn import flash_attn_func
    except ImportError as error:
        raise Unsupported(f"attention: the flash_attn package cannot be imported ({error})") from None

    def attention(
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Tensor | None = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> Any:
        if attn_mask is not None:
            raise Unsupported("attention: flash_attn takes no padding mask or bias")
        if value.dtype not in HALF_TYPES.values():
            raise Unsupported("attention: flash_attn needs `precision` bf16 or fp16")
        if is_causal and query.shape[-2] != key.shape[-2]:
            raise Unsupported("attention: flash_attn aligns a causal mask differently when lengths differ")
        q, k, v = (tensor.to(value.dtype).transpose(1, 2) for tensor in (query, key, value))
        return flash_attn_func(q, k, v, dropout_p, softmax_scale=scale, causal=is_causal).transpose(1, 2)

    F.scaled_dot_product_attention = attention
