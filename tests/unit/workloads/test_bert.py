from unittest.mock import Mock

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

import engines
from stepbench.training import packed_attention
from stepbench.workloads.bert.model import NO_LABEL, Bert
from stepbench.workloads.bert.settings import SIZES
from sweeps import extract_all, plan_experiment

OUTSIDE_BLOCKS = {
    "tokens": "bert.embeddings.word_embeddings",
    "positions": "bert.embeddings.position_embeddings",
    "segments": "bert.embeddings.token_type_embeddings",
    "embedding_norm": "bert.embeddings.LayerNorm",
    "pooler": "bert.pooler.dense",
    "next_sentence": "cls.seq_relationship",
    "transform": "cls.predictions.transform.dense",
    "transform_norm": "cls.predictions.transform.LayerNorm",
}
IN_A_BLOCK = {
    "qkv": ["attention.self.query", "attention.self.key", "attention.self.value"],
    "attention_out": ["attention.output.dense"],
    "attention_norm": ["attention.output.LayerNorm"],
    "up": ["intermediate.dense"],
    "down": ["output.dense"],
    "out_norm": ["output.LayerNorm"],
}


def their_names(ours):
    if ours == "vocabulary_bias":
        return ["cls.predictions.bias"]
    match ours.split("."):
        case ["blocks", layer, module, kind]:
            return [f"bert.encoder.layer.{layer}.{name}.{kind}" for name in IN_A_BLOCK[module]]
        case [module, kind]:
            return [f"{OUTSIDE_BLOCKS[module]}.{kind}"]


def on_real_text(**settings):
    settings = {"model": "tiny", "data": "sample", "batch": 16, "dropout": 0, **settings}
    return engines.task("bert", extract_all(plan_experiment(settings=settings))[0], **settings)


def test_loss_and_gradients_equal_those_of_transformers():
    from transformers import BertConfig, BertForPreTraining

    torch.manual_seed(0)
    task = on_real_text()
    batch, ours = next(task.batches()), task.model()
    assert not batch["real"].all()
    config = BertConfig(
        vocab_size=task.vocabulary,
        hidden_size=128,
        num_hidden_layers=3,
        num_attention_heads=2,
        intermediate_size=512,
        hidden_dropout_prob=0,
        attention_probs_dropout_prob=0,
        pad_token_id=None,
        attn_implementation="eager",
    )
    theirs = BertForPreTraining(config)
    weights = dict(theirs.named_parameters())
    with torch.no_grad():
        for weight in weights.values():
            weight.add_(0.05 * torch.randn_like(weight))
    ours.load_state_dict(
        {name: torch.cat([weights[n] for n in their_names(name)]) for name in ours.state_dict()}
    )

    used = batch["labels"] != NO_LABEL
    labels = torch.full_like(batch["tokens"], NO_LABEL)
    labels.view(-1)[batch["masked_at"][used]] = batch["labels"][used]
    expected = theirs(
        batch["tokens"],
        batch["real"].long(),
        batch["segments"],
        labels=labels,
        next_sentence_label=batch["is_random"],
    ).loss
    loss = task.loss(ours, batch)
    (loss + expected).backward()
    assert loss.item() == pytest.approx(expected.item(), rel=1e-6)
    for name, parameter in ours.named_parameters():
        assert (
            engines.relative_error([parameter.grad], [weights[n].grad for n in their_names(name)]) < 1e-4
        ), name


@pytest.mark.parametrize(
    ("size", "count"), [("tiny", 4_632_514), ("base", 110_111_042), ("large", 336_232_258)]
)
def test_parameter_counts_are_the_recipes(size, count):
    with torch.device("meta"):
        assert sum(parameter.numel() for parameter in Bert(SIZES[size], 30528).parameters()) == count


def test_flops_equal_what_torch_counts_so_the_head_sees_only_masked_positions():
    task = engines.task("bert", model="tiny", batch=2)
    batch, model = next(task.batches()), task.model()
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        task.loss(model, batch).backward()
    assert task.work(batch)["flops"] == counter.get_total_flops()


@pytest.mark.parametrize(("seq_len", "predictions", "tflop"), [(128, 20, 0.241), (512, 80, 1.021)])
def test_large_costs_what_the_recipe_says(seq_len, predictions, tflop):
    task = engines.task("bert", model="large", seq_len=seq_len, batch=1)
    assert task.settings.predictions == predictions
    assert task.work(next(task.batches()))["flops"] / 1e12 == pytest.approx(tflop, abs=0.001)


def test_padding_counts_as_no_work_and_the_vocabulary_is_a_multiple_of_64():
    task = on_real_text()
    batch = next(task.batches())
    work = task.work(batch)
    assert work["tokens"] == batch["real"].sum() < work["padded_tokens"] == 16 * 128
    assert work["flops"] < task.work(batch | {"real": torch.ones_like(batch["real"])})["flops"]
    assert 0 <= task.vocabulary - task.rows.facts[0]["vocabulary"] < 64
    assert task.vocabulary % 64 == 0


def test_unpad_keeps_loss_and_gradients_and_computes_only_real_tokens():
    padded, packed = on_real_text(), on_real_text(unpad=True)
    model, found = padded.model(), []
    for task in (padded, packed):
        loss = task.loss(model, batch := next(task.batches()))
        found.append((loss.item(), torch.autograd.grad(loss, model.parameters()), task.work(batch)))
    assert found[1][0] == pytest.approx(found[0][0], rel=1e-6)
    assert engines.relative_error(found[1][1], found[0][1]) < 1e-5
    assert found[1][2] == found[0][2]
    assert packed.evidence(model, batch)["unpad"][0] is True
    assert packed.evidence(model, next(padded.batches()))["unpad"][0] is False


def attend_row_by_row(q, k, v, starts, longest, rate):
    """What the kernels for variable lengths compute."""
    lengths = starts.diff().tolist()
    assert starts.dtype == torch.int32 and max(lengths) <= longest and starts[0] == 0
    rows = zip(*(each.transpose(0, 1).split(lengths, 1) for each in (q, k, v)), strict=True)
    return torch.cat([F.scaled_dot_product_attention(*row, dropout_p=rate) for row in rows], 1).transpose(
        0, 1
    )


def test_variable_length_attention_keeps_each_row_to_itself_and_keeps_the_dropout(monkeypatch):
    padded, packed = on_real_text(), on_real_text(unpad=True)
    model, batch = padded.model(), next(packed.batches())
    expected = torch.autograd.grad(padded.loss(model, next(padded.batches())), model.parameters())
    monkeypatch.setattr(packed_attention, "kernel", lambda qkv: "flash")
    monkeypatch.setattr(packed_attention, "attend", attend := Mock(side_effect=attend_row_by_row))
    found = torch.autograd.grad(packed.loss(model, batch), model.parameters())
    assert engines.relative_error(found, expected) < 1e-5
    assert "flash attention took the rows' own lengths" in packed.evidence(model, batch)["unpad"][1]

    model = on_real_text(unpad=True, dropout=0.25).model()
    for is_training, rate in ((True, 0.25), (False, 0)):
        attend.reset_mock()
        packed.loss(model.train(is_training), batch)
        assert [call.args[-1] for call in attend.call_args_list] == [rate] * 3
