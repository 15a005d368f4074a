"""Fine-tunes a small language model with PEFT's LoRA adapters."""

import json
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from torch.utils.data import DataLoader
from transformers import AutoTokenizer, DataCollatorForLanguageModeling, LlamaForCausalLM

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
tokenizer = AutoTokenizer.from_pretrained(NAME)
texts = [json.loads(line)["text"] for line in Path("data/stories/train.jsonl").read_text().splitlines()]
rows = [tokenizer(text, truncation=True, max_length=512) for text in texts]
loader = DataLoader(rows, batch_size=8, shuffle=True, collate_fn=DataCollatorForLanguageModeling(tokenizer, mlm=False))
model = LlamaForCausalLM.from_pretrained(NAME)
model = get_peft_model(model, LoraConfig(task_type="CAUSAL_LM")).to("cuda").train()
optimizer = torch.optim.AdamW(model.parameters(), lr=2e-4)
for _ in range(4):
    total = 0
    for batch in loader:
        loss = model(**batch.to("cuda")).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        total += loss.detach()
    print("loss", total.item() / len(loader))
model.save_pretrained("adapter")
