"""Sorts sentences into topics with BART, through the zero-shot classification pipeline."""

from pathlib import Path

from transformers import pipeline

sentences = Path("data/sentences.txt").read_text().splitlines()[:24]
topics = ["food", "service", "price"]

sorter = pipeline("zero-shot-classification", "facebook/bart-large-mnli")
for answer in sorter(sentences, candidate_labels=topics):
    print(answer["labels"][0], round(answer["scores"][0], 3))
