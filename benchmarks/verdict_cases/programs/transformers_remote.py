"""GPT-2 trains on shards from an object store. Planted: a shard is fetched when it is needed, and not ahead of time."""

import time
from concurrent.futures import ThreadPoolExecutor

import torch
from planting import PLANTED, stopwatch
from transformers import GPT2Config, GPT2LMHeadModel


def download(shard):
    time.sleep(0.1)  # Stands in for the store's reply.
    return torch.randint(500, (4, 8, 48), generator=torch.Generator().manual_seed(shard))


torch.manual_seed(0)
config = GPT2Config(vocab_size=500, n_embd=128, n_layer=2, n_head=2, bos_token_id=None, eos_token_id=None)
model = GPT2LMHeadModel(config)
optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
with ThreadPoolExecutor(4) as pool, stopwatch():
    for shard in (map if PLANTED else pool.map)(download, range(28)):
        for tokens in shard:
            model(tokens, labels=tokens, use_cache=False).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
