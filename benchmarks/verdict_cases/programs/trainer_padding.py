"""The transformers Trainer tunes BERT on short sentences. Planted: each is padded to the model's full length."""

import torch
from planting import PLANTED, stopwatch
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments, set_seed

MAX_LENGTH = 64


def collate(rows):
    length = MAX_LENGTH if PLANTED else max(len(row["input_ids"]) for row in rows)
    tokens = torch.tensor([row["input_ids"] + [0] * (length - len(row["input_ids"])) for row in rows])
    labels = torch.tensor([row["labels"] for row in rows])
    return {"input_ids": tokens, "attention_mask": (tokens != 0).long(), "labels": labels}


set_seed(0)
sentences = [{"input_ids": torch.randint(1, 500, (21 + row % 4,)).tolist(), "labels": row % 2} for row in range(1920)]
config = BertConfig(
    vocab_size=500,
    hidden_size=128,
    num_hidden_layers=2,
    num_attention_heads=2,
    intermediate_size=512,
    max_position_embeddings=MAX_LENGTH,
)
arguments = TrainingArguments(
    "out", per_device_train_batch_size=16, num_train_epochs=1, save_strategy="no", report_to=[], use_cpu=True
)
trainer = Trainer(BertForSequenceClassification(config), arguments, data_collator=collate, train_dataset=sentences)
with stopwatch():
    trainer.train()
