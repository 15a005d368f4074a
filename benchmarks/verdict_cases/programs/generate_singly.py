"""GPT-2 completes a file of prompts. Planted: `generate` is called for one prompt at a time."""

import torch
from planting import PLANTED, stopwatch
from transformers import GPT2Config, GPT2LMHeadModel


def complete(prompts):
    return model.generate(prompts, attention_mask=torch.ones_like(prompts), max_new_tokens=10, pad_token_id=0)


torch.manual_seed(0)
config = GPT2Config(vocab_size=500, n_embd=256, n_layer=2, n_head=4, bos_token_id=None, eos_token_id=None)
model = GPT2LMHeadModel(config).eval()
with stopwatch():
    answers = [complete(prompts) for prompts in torch.randint(1, 500, (192, 24)).split(1 if PLANTED else 16)]
