import itertools
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from tokenizers import Tokenizer
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

import engines
from stepbench.errors import Unsupported
from stepbench.workloads.conformer.batches import Batches, augmented
from stepbench.workloads.conformer.blocks import ConformerBlock, sinusoids
from stepbench.workloads.conformer.model import NO_LABEL, U2, joint_loss
from stepbench.workloads.conformer.settings import SIZES, Settings
from sweeps import extract_all, plan_experiment, run_job

LIBRIVOX = Path("/usr/share/pocketsphinx/test/data/librivox")


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("speech"))
        return extract_all(plan_experiment("conformer", settings={"data": "sample"}))[0].absolute()


@pytest.mark.parametrize(("size", "count"), [("aishell", 46_197_266), ("librispeech", 46_789_396)])
def test_parameter_counts_are_the_recipes(size, count):
    with torch.device("meta"):
        model = U2(SIZES[size], SIZES[size].synthetic_vocabulary)
    assert sum(parameter.numel() for parameter in model.parameters()) == count


def test_each_size_has_its_recipe_unless_told_otherwise():
    assert [(each.lr, each.clip_norm) for each in (Settings(), Settings(model="librispeech"))] == [
        (0.002, 5),
        (0.004, 3),
    ]
    assert Settings(model="librispeech", lr=0.002).lr == 0.002
    assert Settings(lr_warmup=0.1).lr_warmup_steps is None


def test_an_encoder_block_equals_the_conformer_of_transformers():
    from transformers import Wav2Vec2ConformerConfig
    from transformers.models.wav2vec2_conformer import modeling_wav2vec2_conformer as peer

    torch.manual_seed(0)
    dropouts = dict.fromkeys(
        ["hidden_dropout", "activation_dropout", "attention_dropout", "conformer_conv_dropout"], 0.0
    )
    config = Wav2Vec2ConformerConfig(
        hidden_size=32,
        num_attention_heads=2,
        intermediate_size=128,
        hidden_act="swish",
        conv_depthwise_kernel_size=7,
        position_embeddings_type="relative",
        attn_implementation="eager",
        **dropouts,
    )
    theirs, ours = peer.Wav2Vec2ConformerEncoderLayer(config), ConformerBlock(SIZES["tiny"], 0)
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    attention, convolution = theirs.self_attn, theirs.conv_module
    sources = {
        **{
            f"first.{n}": [m]
            for n, m in {
                0: theirs.ffn1_layer_norm,
                1: theirs.ffn1.intermediate_dense,
                4: theirs.ffn1.output_dense,
            }.items()
        },
        **{
            f"second.{n}": [m]
            for n, m in {
                0: theirs.ffn2_layer_norm,
                1: theirs.ffn2.intermediate_dense,
                4: theirs.ffn2.output_dense,
            }.items()
        },
        "attention.norm": [theirs.self_attn_layer_norm],
        "attention.qkv": [attention.linear_q, attention.linear_k, attention.linear_v],
        "attention.distance": [attention.linear_pos],
        "attention.out.0": [attention.linear_out],
        "convolution.norm": [convolution.layer_norm],
        "convolution.gate": [convolution.pointwise_conv1],
        "convolution.depthwise": [convolution.depthwise_conv],
        "convolution.batch_norm": [convolution.batch_norm],
        "convolution.out.0": [convolution.pointwise_conv2],
        "norm": [theirs.final_layer_norm],
    }
    ours.attention.content_bias, ours.attention.distance_bias = attention.pos_bias_u, attention.pos_bias_v
    for name, modules in sources.items():
        for kind, parameter in ours.get_submodule(name).named_parameters():
            # Their convolutions have no bias.
            parts = [getattr(module, kind) for module in modules]
            parameter.data = (
                torch.zeros_like(parameter)
                if parts[0] is None
                else torch.cat(parts).view_as(parameter).detach()
            )

    x = torch.randn(3, 11, 32)
    expected = theirs(x, relative_position_embeddings=peer.Wav2Vec2ConformerRelPositionalEmbedding(config)(x))
    found = ours(x, torch.ones(3, 11, dtype=torch.bool), sinusoids(torch.arange(10, -11, -1), 32))
    assert engines.relative_error([found], [expected[0] if isinstance(expected, tuple) else expected]) < 1e-5


@pytest.mark.parametrize("encoder", ["conformer", "transformer"])
def test_an_utterances_loss_does_not_depend_on_the_padding_beside_it(sample, encoder):
    task = engines.task("conformer", sample, model="tiny", encoder=encoder, spec_augment=False)
    model, batches = task.model().eval(), Batches(task.utterances, task.settings, 0)
    short, long, both = (batches[0, np.array(rows)] for rows in ([0], [15], [0, 15]))
    both["features"][0, both["frames"][0] :] = 100
    alone = [task.loss(model, batch).item() for batch in (short, long)]
    assert 2 * task.loss(model, both).item() - alone[1] == pytest.approx(alone[0], rel=1e-4)


def test_the_loss_is_the_recipes_mix_of_ctc_and_smoothed_divergence():
    ctc, decoded = torch.randn(1, 2, 5).log_softmax(-1), torch.randn(1, 3, 5).log_softmax(-1)
    p = ctc[0].exp()
    alignments = p[0, 2] * p[1, 2] + p[0, 2] * p[1, 0] + p[0, 0] * p[1, 2]
    targets = torch.full((2, 5), 0.1 / 4).scatter(1, torch.tensor([[2], [4]]), 0.9)
    expected = -0.3 * alignments.log() + 0.7 * F.kl_div(decoded[0, :2], targets, reduction="sum")
    assert joint_loss(ctc, decoded, torch.tensor([[2, 4, NO_LABEL]]), [2], [1]) == pytest.approx(
        expected.item(), rel=1e-5
    )


@pytest.mark.parametrize("encoder", ["conformer", "transformer"])
def test_flops_are_three_times_the_forward_pass_that_torch_counts(encoder):
    task = engines.task("conformer", model="tiny", encoder=encoder, batch=2, synthetic_seconds=1.02)
    batch = next(task.batches())
    assert batch["features"].shape[1] == 102
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        task.loss(task.model(), batch)
    assert task.work(batch)["flops"] == 3 * counter.get_total_flops()


def test_bucketing_covers_the_data_with_less_padding(sample):
    def epoch(bucketing):
        task = engines.task("conformer", sample, model="tiny", batch=4, bucketing=bucketing)
        work = [task.work(batch) for batch in itertools.islice(task.batches(), 4)]
        return [sum(each[unit] for each in work) for unit in ("audio_seconds", "padded_audio_seconds")]

    (real, padded), (bucketed_real, bucketed_padded) = epoch(False), epoch(True)
    assert bucketed_real == pytest.approx(real)
    assert real < bucketed_padded < 0.85 * padded


def test_spec_augment_masks_whole_bands_and_frames_and_keeps_the_length():
    random = np.random.default_rng(0)
    spectrum = random.standard_normal((300, 80), np.float32)
    results = [augmented(spectrum, random) for _ in range(200)]
    assert {result.shape for result in results} == {(300, 80)}
    frames, bands = ([(np.ptp(result, axis) == 0).sum() for result in results] for axis in (1, 0))
    assert (max(frames) <= 78, max(bands) <= 58) == (True, True)
    assert (30 < np.mean(frames) < 42, 20 < np.mean(bands) < 30) == (True, True)


def test_loader_workers_give_the_same_training(sample):
    def losses(workers):
        trainer = engines.trainer("conformer", sample, model="tiny", batch=2, loader_workers=workers)
        return trainer, [trainer.step().loss.item() for _ in range(3)]

    (_, alone), (trainer, helped) = losses(0), losses(2)
    assert helped == alone
    report = engines.described(trainer)
    assert report.evidence["loader_workers"].state == "acted"


def test_attention_that_takes_no_position_bias_is_unsupported():
    settings = {"model": "tiny", "batch": 1, "synthetic_seconds": 1, "attention": "flash"}
    with pytest.raises(Unsupported, match="position bias"):
        engines.trainer("conformer", **settings).step()
    assert engines.trainer("conformer", encoder="transformer", **settings).step().loss.isfinite()


@pytest.mark.slow
@pytest.mark.long
def test_varying_lengths_compile_one_graph():
    settings = {"model": "tiny", "data": "sample", "batch": 2, "compile": True, "warmup_steps": 1, "steps": 8}
    # Neither changes a guard: they skip the C++ optimiser, and the trial builds for each instruction set.
    settings["env"] = {"TORCHINDUCTOR_DEBUG_COMPILE": "1", "TORCHINDUCTOR_VEC_ISA_OK": "1"}
    result = run_job(plan_experiment("conformer", settings=settings)).result
    assert result.status == "ok", result.reason
    assert result.in_effect["compile"].seen == "graphs compiled: 1"


@pytest.mark.slow
@pytest.mark.skipif(not LIBRIVOX.is_dir(), reason="needs Debian's pocketsphinx-testdata")
def test_the_tiny_model_learns_to_transcribe_real_speech():
    settings = {"model": "tiny", "data": "d", "batch": 5, "dropout": 0, "spec_augment": False}
    settings |= {"lr": 0.01, "lr_warmup_steps": 30}
    datasets = {"d": {"kind": "speech", "path": str(LIBRIVOX)}}
    (features,) = extract_all(plan_experiment("conformer", datasets=datasets, settings=settings))
    trainer, tokenizer = (
        engines.trainer("conformer", features, **settings),
        Tokenizer.from_file(f"{features}/tokenizer.json"),
    )
    spoken = {
        line.split("s>")[1].strip("</ ") for line in (LIBRIVOX / "transcription").read_text().splitlines()
    }
    batch, heard = next(trainer.workload.batches()), set()
    for _ in range(30):
        for _ in range(25):
            trainer.step()
        ctc, _ = trainer.model.eval()(batch["features"], batch["lengths"], batch["prompts"])
        trainer.model.train()
        paths = (
            best[:length].unique_consecutive()
            for best, length in zip(ctc.argmax(-1), batch["lengths"], strict=True)
        )
        if (heard := {tokenizer.decode(path[path > 0].tolist()) for path in paths}) == spoken:
            break
    assert heard == spoken
