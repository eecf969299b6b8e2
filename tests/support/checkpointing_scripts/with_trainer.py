"""A stock Trainer that resumes, saves every two steps and prunes. Train it once with --first."""

import sys
import time
from pathlib import Path

import torch
from delay import DELAY_S
from transformers import (
    BertConfig,
    BertForSequenceClassification,
    Trainer,
    TrainerCallback,
    TrainingArguments,
)

IS_FIRST = "--first" in sys.argv


class Checks(TrainerCallback):
    def on_train_begin(self, arguments, state, control, **_):
        assert state.global_step == (0 if IS_FIRST else 10), "it resumed from another run's checkpoint"

    def on_step_begin(self, *_, **__):
        time.sleep(DELAY_S)

    def on_save(self, arguments, state, control, **_):
        latest = {f"checkpoint-{step}" for step in (state.global_step - 2, state.global_step) if step}
        assert {path.name for path in Path("out").iterdir()} == latest, (
            "it did not see its own saving and pruning"
        )


torch.manual_seed(0)
rows = [{"labels": n % 2, "input_ids": torch.randint(100, (16,))} for n in range(2000)]
sizes = BertConfig(
    vocab_size=100, hidden_size=32, num_hidden_layers=1, num_attention_heads=2, intermediate_size=64
)
arguments = TrainingArguments(
    "out",
    max_steps=10 if IS_FIRST else 10_000,
    save_steps=2,
    save_total_limit=2,
    gradient_checkpointing="--other" in sys.argv,
    report_to=[],
    use_cpu=True,
)
trainer = Trainer(BertForSequenceClassification(sizes), arguments, train_dataset=rows, callbacks=[Checks()])
trainer.train(resume_from_checkpoint=not IS_FIRST)
