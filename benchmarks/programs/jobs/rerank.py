"""Reranks 100 candidate passages for each query with a cross-encoder."""

import json
from pathlib import Path

from sentence_transformers import CrossEncoder

queries = Path("data/sentences.txt").read_text().splitlines()[:3]
passages = [json.loads(line)["text"] for line in Path("data/reviews/train.jsonl").read_text().splitlines()]
model = CrossEncoder("cross-encoder/ms-marco-MiniLM-L6-v2")
for n, query in enumerate(queries):
    hits = model.rank(query, passages[100 * n : 100 * (n + 1)], top_k=5)
    print([(int(hit["corpus_id"]), round(float(hit["score"]), 2)) for hit in hits])
