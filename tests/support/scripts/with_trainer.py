import sys

import torch
from clock import tick
from transformers import (
    BertConfig,
    BertForSequenceClassification,
    Trainer,
    TrainerCallback,
    TrainingArguments,
)


class Counting(Trainer):
    samples = 0

    def training_step(self, model, inputs, *more):
        self.samples += len(inputs["labels"])
        return super().training_step(model, inputs, *more)


class Clock(TrainerCallback):
    def on_optimizer_step(self, *_, **__):
        tick(trainer.samples)


rows = [{"labels": n % 2, "input_ids": torch.randint(100, (32,))} for n in range(2000)]
sizes = BertConfig(
    vocab_size=100, hidden_size=128, num_hidden_layers=2, num_attention_heads=2, intermediate_size=256
)
torch.manual_seed(0)
arguments = TrainingArguments(
    "out",
    per_device_train_batch_size=6,
    gradient_accumulation_steps=2,
    gradient_checkpointing="recompute" in sys.argv,
    report_to=[],
    use_cpu=True,
)
trainer = Counting(BertForSequenceClassification(sizes), arguments, train_dataset=rows, callbacks=[Clock()])
trainer.train()
