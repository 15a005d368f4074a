"""Has a small chat model answer a list of prompts through the text-generation pipeline."""

from pathlib import Path

from transformers import pipeline, set_seed

set_seed(0)
reviews = Path("data/sentences.txt").read_text().splitlines()[:9]
chats = [[{"role": "user", "content": f"Write a long reply to this restaurant review: {each}"}] for each in reviews]

writer = pipeline("text-generation", "HuggingFaceTB/SmolLM2-135M-Instruct")
for answer in writer(chats, max_new_tokens=48):
    print(repr(answer[0]["generated_text"][-1]["content"]))
