from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from tokenizers import Tokenizer, models, pre_tokenizers
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

import engines
from stepbench.data.packing import packed
from stepbench.data.shards import Features
from stepbench.errors import InputError
from stepbench.workloads.llama.loss import token_loss
from stepbench.workloads.llama.model import Llama, rotations
from stepbench.workloads.llama.settings import SIZES
from sweeps import extract_all, plan_experiment
from transformers_llama import config_of

TINY = {"model": "tiny", "seq_len": 24, "batch": 3}
OUTSIDE_BLOCKS = {"tokens": "model.embed_tokens", "norm": "model.norm", "head": "lm_head"}
IN_A_BLOCK = {
    "attention_norm": ["input_layernorm"],
    "qkv": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    "attention_out": ["self_attn.o_proj"],
    "feed_forward_norm": ["post_attention_layernorm"],
    "gate_and_up": ["mlp.gate_proj", "mlp.up_proj"],
    "down": ["mlp.down_proj"],
}


def their_names(ours):
    match ours.split("."):
        case ["blocks", layer, module, _]:
            return [f"model.layers.{layer}.{name}.weight" for name in IN_A_BLOCK[module]]
        case [module, _]:
            return [f"{OUTSIDE_BLOCKS[module]}.weight"]


@pytest.mark.parametrize(("is_tied", "chunks"), [(True, 1), (False, 1), (True, 5), (False, 1000)])
def test_logits_loss_and_gradients_equal_those_of_transformers(is_tied, chunks):
    from transformers import LlamaForCausalLM

    torch.manual_seed(0)
    size = SIZES["tiny"]._replace(is_tied=is_tied)
    ours, theirs = Llama(size, chunks), LlamaForCausalLM(config_of(size, attn_implementation="eager"))
    weights = dict(theirs.named_parameters())
    with torch.no_grad():
        for weight in weights.values():
            weight.add_(0.1 * torch.randn_like(weight))
    ours.load_state_dict(
        {name: torch.cat([weights[n] for n in their_names(name)]) for name in ours.state_dict()}
    )
    tokens = torch.randint(size.vocabulary, (2, 68))
    expected, loss = theirs(tokens, labels=tokens), ours(tokens[:, :-1], tokens[:, 1:])
    (expected.loss + loss).backward()
    assert engines.relative_error([ours(tokens)], [expected.logits]) < 1e-5
    assert loss.item() == pytest.approx(expected.loss.item(), rel=1e-6)
    for name, parameter in ours.named_parameters():
        theirs = torch.cat([weights[n].grad for n in their_names(name)])
        assert engines.relative_error([parameter.grad], [theirs]) < 1e-4, name


@pytest.mark.parametrize("model", ["1b", "8b"])
def test_far_positions_turn_as_in_transformers(model):
    from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

    cos, sin = rotations(SIZES[model], 4096, engines.CPU)
    expected = LlamaRotaryEmbedding(config_of(SIZES[model]))(cos, torch.arange(4096)[None])
    for ours, theirs in zip((cos, sin), expected, strict=True):
        torch.testing.assert_close(ours[:, 0], theirs[0].chunk(2, -1)[0], atol=1e-3, rtol=0)


@pytest.mark.parametrize(("model", "count"), [("1b", 1_235_814_400), ("8b", 8_030_261_248)])
def test_parameter_counts_are_the_published_ones(model, count):
    with torch.device("meta"):
        assert sum(map(torch.numel, Llama(SIZES[model]).parameters())) == count


@pytest.mark.parametrize("chunks", [1, 4])
def test_flops_equal_what_torch_counts_so_chunks_repeat_no_product(chunks):
    task = engines.task("llama", loss_chunks=chunks, **TINY)
    batch, model = next(task.batches()), task.model()
    in_place = {torch.ops.aten.addmm_: lambda _, a, b, **__: 2 * a.numel() * b[1]}
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False, custom_mapping=in_place) as counter:
        task.loss(model, batch).backward()
    assert task.work(batch) == {"samples": 3, "tokens": 72, "flops": counter.get_total_flops()}


@pytest.mark.parametrize(("half", "error"), [(torch.bfloat16, 0.01), (torch.float16, 0.002)])
def test_chunks_keep_the_gradients_under_autocast_and_a_loss_scale(half, error):
    torch.manual_seed(0)
    inputs = [torch.randn(50, 16, requires_grad=True), (0.2 * torch.randn(300, 16)).requires_grad_()]
    labels = torch.randint(300, (50,))
    expected = torch.autograd.grad(2**16 * F.cross_entropy(F.linear(*inputs), labels), inputs)
    with torch.autocast("cpu", half):
        loss = token_loss(*inputs, labels, 7)
    for ours, theirs in zip(torch.autograd.grad(2**16 * loss, inputs), expected, strict=True):
        assert 0 < engines.relative_error([ours], [theirs]) < error


def test_the_evidence_for_chunks_is_the_most_logits_that_were_held():
    task = engines.task("llama", loss_chunks=4, **TINY)
    batch, model = next(task.batches()), task.model()
    assert task.evidence(model, batch)["loss_chunks"] == (
        True,
        "the logits of 18 of 72 tokens were held at once",
    )
    model.loss_chunks = 1
    assert task.evidence(model, batch)["loss_chunks"][0] is False


def test_packing_loses_no_label_between_rows_or_streams():
    streams = np.split(np.arange(22), [2, 2, 3, 15])
    rows = np.concatenate([each["tokens"] for each in packed(streams, 4)])
    assert rows[:, :-1].ravel().tolist() == list(range(20))
    assert rows[:, 1:].ravel().tolist() == list(range(1, 21))


def on_text(words, **settings):
    tokenizer = Tokenizer(models.WordLevel({word: number for number, word in enumerate(words)}, words[0]))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save("tokenizer.json")
    Path("text.txt").write_text("a b c\n\nc a\n\nb b b b\n")
    datasets = {"text": {"kind": "text", "path": "text.txt", "tokenizer": "tokenizer.json"}}
    settings = {"model": "tiny", "data": "text", "seq_len": 5, "batch": 1} | settings
    return extract_all(plan_experiment("llama", datasets=datasets, settings=settings))[0], settings


def test_documents_are_packed_in_order_with_the_tokenizers_end_between_them():
    features = Features(on_text(["?", "a", "b", "c", "<|end_of_text|>"])[0])
    assert features.take(np.arange(len(features)))["tokens"].tolist() == [
        [1, 2, 3, 4, 3, 1],
        [1, 4, 2, 2, 2, 2],
    ]


def test_a_tokenizer_that_does_not_suit_is_named():
    with pytest.raises(InputError, match="no token that ends a document"):
        on_text(["?", "a"])
    features, settings = on_text(["?", "a", "b", "c", "</s>"], vocabulary=4)
    with pytest.raises(InputError, match="4 is less than the tokenizer's 5"):
        engines.task("llama", features, **settings)


def test_it_learns_the_sample_text():
    settings = TINY | {"data": "sample", "lr": 3e-3, "batch": 8, "loss_chunks": 2}
    trainer = engines.trainer(
        "llama", extract_all(plan_experiment("llama", settings=settings))[0], **settings
    )
    losses = [trainer.step().loss.item() for _ in range(40)]
    assert losses[0] == pytest.approx(np.log(trainer.workload.size.vocabulary), abs=0.2)
    assert np.mean(losses[-5:]) < losses[0] - 0.8
