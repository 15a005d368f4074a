"""A small Llama trains on long sequences. Planted: attn_implementation="eager", left from plotting attention maps."""

import torch
from planting import PLANTED, stopwatch
from transformers import AutoModelForCausalLM, LlamaConfig

torch.manual_seed(0)
config = LlamaConfig(vocab_size=256, hidden_size=128, intermediate_size=256, num_hidden_layers=1, num_attention_heads=8)
model = AutoModelForCausalLM.from_config(config, attn_implementation="eager" if PLANTED else "sdpa")
optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
documents = torch.randint(256, (115, 1, 768))
with stopwatch():
    for tokens in documents:
        model(tokens, labels=tokens, use_cache=False).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
