"""Fine-tunes a sentence embedder on pairs of texts with the trainer of Sentence Transformers."""

from pathlib import Path

from datasets import Dataset
from sentence_transformers import SentenceTransformer, SentenceTransformerTrainer, SentenceTransformerTrainingArguments
from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

lines = Path("data/sentences.txt").read_text().splitlines()
pairs = Dataset.from_dict({"anchor": lines[:2500], "positive": lines[2500:]})

model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
settings = SentenceTransformerTrainingArguments("out", num_train_epochs=4, per_device_train_batch_size=16)
loss = MultipleNegativesRankingLoss(model)
SentenceTransformerTrainer(model=model, args=settings, train_dataset=pairs, loss=loss).train()
