"""Scores how surprising each sentence is to DistilGPT2, with minicons."""

from pathlib import Path

from minicons import scorer
from torch.utils.data import DataLoader

sentences = Path("data/sentences.txt").read_text().splitlines()[:160]
model = scorer.IncrementalLMScorer("distilbert/distilgpt2", "cpu")
scores = {}
for batch in DataLoader(sentences, batch_size=32):
    scores.update(zip(batch, model.sequence_score(batch, reduction=lambda each: -each.sum(0).item()), strict=True))
Path("surprisal.tsv").write_text("".join(f"{score:.3f}\t{text}\n" for text, score in scores.items()))
print(f"mean surprisal {sum(scores.values()) / len(scores):.4f}")
