"""Tunes a small chat model on pairs of better and worse answers on the GPU, as TRL's quick start for DPO does."""

import json
from pathlib import Path

from datasets import Dataset
from trl import DPOConfig, DPOTrainer

questions = Path("data/sentences.txt").read_text().splitlines()[:96]
answers = (json.loads(line)["text"] for line in Path("data/reviews/train.jsonl").read_text().splitlines())
pairs = [
    {
        "prompt": [{"role": "user", "content": question}],
        "chosen": [{"role": "assistant", "content": next(answers)}],
        "rejected": [{"role": "assistant", "content": next(answers)}],
    }
    for question in questions
]
settings = DPOConfig(output_dir="out")
trainer = DPOTrainer("HuggingFaceTB/SmolLM2-135M-Instruct", args=settings, train_dataset=Dataset.from_list(pairs))
trainer.train()
