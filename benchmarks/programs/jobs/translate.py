"""Translates a file from English to German with T5."""

from pathlib import Path

from transformers import AutoTokenizer, T5ForConditionalGeneration

BATCH = 8
lines = Path("data/sentences.txt").read_text().splitlines()[:80]
tokenizer = AutoTokenizer.from_pretrained("google-t5/t5-small")
model = T5ForConditionalGeneration.from_pretrained("google-t5/t5-small")
order = list(range(len(lines)))
german = {}
for start in range(0, len(order), BATCH):
    chosen = order[start : start + BATCH]
    inputs = tokenizer([f"translate English to German: {lines[i]}" for i in chosen], padding=True, return_tensors="pt")
    tokens = model.generate(**inputs, max_new_tokens=64)
    german.update(zip(chosen, tokenizer.batch_decode(tokens, skip_special_tokens=True), strict=True))
for i in sorted(german):
    print("de:", german[i])
