"""Computes a mean embedding of each protein with fair-esm's ESM-2 650M (random weights, as there is no download)."""

import random

import esm
import torch

random.seed(0)
lengths = [min(1022, max(40, int(random.lognormvariate(5.6, 0.6)))) for _ in range(900)]
sequences = ["".join(random.choices("ACDEFGHIKLMNPQRSTVWY", k=length)) for length in lengths]
proteins = esm.FastaBatchedDataset([f"protein{i}" for i in range(len(sequences))], sequences)

with torch.device("cuda"):
    model = esm.ESM2().eval()
batches = proteins.get_batch_indices(4096, extra_toks_per_seq=1)
loader = torch.utils.data.DataLoader(proteins, collate_fn=model.alphabet.get_batch_converter(), batch_sampler=batches)

embeddings = {}
with torch.no_grad():
    for names, residues, tokens in loader:
        states = model(tokens.cuda(), repr_layers=[33])["representations"][33].cpu()
        for name, chain, state in zip(names, residues, states, strict=True):
            embeddings[name] = state[1 : len(chain) + 1].mean(0)
torch.save(embeddings, "embeddings.pt")
print(len(embeddings), "proteins")
