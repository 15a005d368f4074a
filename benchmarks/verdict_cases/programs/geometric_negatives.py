"""PyTorch Geometric predicts links. Planted: negative edges are drawn in a Python loop, and not by the library."""

import random

import torch
from planting import PLANTED, stopwatch
from torch_geometric.nn import GraphSAGE
from torch_geometric.utils import negative_sampling

NODES, EDGES = 1500, 3000


def draw_negatives():
    if not PLANTED:
        return negative_sampling(edges, NODES)
    known = {(int(source), int(target)) for source, target in edges.t()}
    pairs = ((random.randrange(NODES), random.randrange(NODES)) for _ in range(EDGES))
    return torch.tensor([pair for pair in pairs if pair not in known]).t()


def likelihood(embeddings, pairs, sign):
    scores = (embeddings.index_select(0, pairs[0]) * embeddings.index_select(0, pairs[1])).sum(1)
    return torch.nn.functional.logsigmoid(sign * scores).mean()


torch.manual_seed(0)
features, edges = torch.randn(NODES, 128), torch.randint(NODES, (2, EDGES))
model = GraphSAGE(128, 256, 2, 64)
optimizer = torch.optim.Adam(model.parameters())
with stopwatch():
    for _ in range(120):
        embeddings = model(features, edges)
        loss = -likelihood(embeddings, edges, 1) - likelihood(embeddings, draw_negatives(), -1)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
