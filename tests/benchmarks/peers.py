"""The usual implementations, as workloads: our trainer gives them the same data, optimiser and loop."""

import itertools

import torch
import torch.nn.functional as F

from stepbench.training.workload import Workload
from stepbench.workloads.bert import settings as bert_settings
from stepbench.workloads.bert import task as bert
from stepbench.workloads.bert.model import NO_LABEL
from stepbench.workloads.conformer import settings as conformer_settings
from stepbench.workloads.conformer.model import U2
from stepbench.workloads.dit import settings as dit_settings
from stepbench.workloads.dit import task as dit
from stepbench.workloads.llama import task as llama
from transformers_llama import config_of

TIME = 112
"""4.5 s of speech, subsampled."""


class Bert(bert.Task):
    attention = "sdpa"

    def model(self):
        from transformers import BertConfig, BertForPreTraining

        size = bert_settings.SIZES[self.settings.model]
        config = BertConfig(
            vocab_size=self.vocabulary,
            hidden_size=size.width,
            num_hidden_layers=size.layers,
            num_attention_heads=size.heads,
            intermediate_size=4 * size.width,
            hidden_dropout_prob=self.settings.dropout,
            attention_probs_dropout_prob=self.settings.dropout,
            attn_implementation=self.attention,
        )
        model = BertForPreTraining(config)
        if not self.padded:
            # Under `compile`, transformers 5.17 makes a mask all the same, which no fused kernel takes.
            model.bert._create_attention_masks = lambda **_: (None, None)
        return model

    def batches(self):
        for batch in super().batches():
            used, labels = batch["labels"] != NO_LABEL, torch.full_like(batch["tokens"], NO_LABEL)
            labels.view(-1)[batch["masked_at"][used]] = batch["labels"][used]
            yield batch | {"labels": labels}

    def loss(self, model, batch):
        return model(
            batch["tokens"],
            batch.get("real"),
            batch["segments"],
            labels=batch["labels"],
            next_sentence_label=batch["is_random"],
        ).loss


class BertWithEagerAttention(Bert):
    attention = "eager"


class DiT(dit.Task):
    def model(self):
        from diffusers import DiTTransformer2DModel

        size = dit_settings.SIZES[self.settings.model]
        model = DiTTransformer2DModel(
            size.heads,
            size.width // size.heads,
            out_channels=8,
            num_layers=size.depth,
            sample_size=self.latent_size,
            patch_size=size.patch,
        )
        for block in model.transformer_blocks:
            # The loss drops labels once; diffusers would again in every block.
            block.norm1.emb.class_embedder.dropout_prob = 0
        return model

    def loss(self, model, batch):
        return super().loss(lambda *inputs: model(*inputs).sample, batch)


class Llama(llama.Task):
    def model(self):
        from transformers import LlamaForCausalLM

        return LlamaForCausalLM(config_of(self.size, attn_implementation="sdpa"))

    def loss(self, model, batch):
        tokens, labels = batch["tokens"][:, :-1], batch["tokens"][:, 1:].contiguous()
        return model(tokens, labels=labels, shift_labels=labels).loss


class OurEncoder(Workload):
    """The blocks alone, since each library subsamples in its own way. The loss is a mean squared error."""

    Settings = conformer_settings.Settings

    @property
    def size(self):
        return conformer_settings.SIZES[self.settings.model]

    def model(self):
        model = U2(self.size, 2, dropout=self.settings.dropout)
        for name, _ in list(model.named_children()):
            if name not in ("encoder", "encoder_norm", "dropout"):
                delattr(model, name)
        model.forward = lambda x: model.encode(x, x.new_ones(x.shape[:2], dtype=torch.bool))
        return model

    def batches(self):
        shape = (2, self.settings.batch, TIME, self.size.width)
        x, target = torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(self.context.device)
        return itertools.repeat({"x": x, "target": target})

    def loss(self, model, batch):
        output = model(batch["x"])
        return F.mse_loss(getattr(output, "last_hidden_state", output).float(), batch["target"])

    def _config(self):
        return dict(
            hidden_size=self.size.width,
            num_hidden_layers=self.size.encoder_blocks,
            num_attention_heads=self.size.heads,
            intermediate_size=self.size.feed_forward,
            activation_dropout=self.settings.dropout,
            attention_dropout=0.0,
            layerdrop=0.0,
        )


class Wav2Vec2Conformer(OurEncoder):
    def model(self):
        from transformers import Wav2Vec2ConformerConfig, Wav2Vec2ConformerModel

        config = Wav2Vec2ConformerConfig(
            hidden_act="swish",
            conv_depthwise_kernel_size=self.size.kernel,
            hidden_dropout=self.settings.dropout,
            conformer_conv_dropout=self.settings.dropout,
            **self._config(),
        )
        encoder = Wav2Vec2ConformerModel(config).encoder
        del encoder.pos_conv_embed  # never called
        return encoder


class Parakeet(OurEncoder):
    """It has no dropout on what a block adds to the residual, so it does a little less than ours."""

    def model(self):
        from transformers import ParakeetEncoder, ParakeetEncoderConfig

        rate = self.settings.dropout
        config = ParakeetEncoderConfig(
            conv_kernel_size=self.size.kernel, dropout=rate, dropout_positions=rate, **self._config()
        )
        encoder = ParakeetEncoder(config)
        encoder.subsampling = _Unchanged()
        return encoder


class _Unchanged(torch.nn.Module):
    def forward(self, x, mask):
        return x
