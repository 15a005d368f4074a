"""PyTorch Geometric classifies graphs. Planted: their encodings are a `transform`, so each epoch computes them anew."""

import torch
from planting import PLANTED, stopwatch
from torch_geometric.data import Data, InMemoryDataset
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GraphSAGE, global_add_pool
from torch_geometric.transforms import AddRandomWalkPE

torch.manual_seed(0)
encode = AddRandomWalkPE(32, attr_name=None)
graphs = [Data(torch.randn(48, 8), torch.randint(48, (2, 120)), y=torch.tensor([row % 2])) for row in range(128)]
model = GraphSAGE(40, 192, 3, 2)
optimizer = torch.optim.Adam(model.parameters(), fused=True)
with stopwatch():
    dataset = InMemoryDataset(transform=encode if PLANTED else None)
    dataset.data, dataset.slices = dataset.collate(graphs if PLANTED else [encode(graph) for graph in graphs])
    for _ in range(24):
        for batch in DataLoader(dataset, 24, shuffle=True, drop_last=True):
            scores = global_add_pool(model(batch.x, batch.edge_index), batch.batch)
            torch.nn.functional.cross_entropy(scores, batch.y).backward()
            optimizer.step()
            optimizer.zero_grad()
