"""PyTorch Geometric classifies molecules in short epochs. Planted: each epoch's new worker reads the file again."""

import functools

import torch
from planting import PLANTED, stopwatch
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GIN, global_mean_pool


class Molecules(torch.utils.data.Dataset):
    @functools.cached_property
    def records(self):
        return torch.load("molecules.pt")

    def __len__(self):
        return 256

    def __getitem__(self, number):
        atoms, bonds = self.records[number]
        return Data(atoms, bonds, y=number % 2)


torch.manual_seed(0)
torch.save([(torch.randn(30, 16), torch.randint(30, (2, 64))) for _ in range(256)], "molecules.pt")
loader = DataLoader(Molecules(), 32, shuffle=True, num_workers=1, persistent_workers=not PLANTED)
model = GIN(16, 256, 3, 2)
optimizer = torch.optim.Adam(model.parameters())
with stopwatch():
    for _ in range(18):
        for graphs in loader:
            scores = global_mean_pool(model(graphs.x, graphs.edge_index), graphs.batch)
            torch.nn.functional.cross_entropy(scores, graphs.y).backward()
            optimizer.step()
            optimizer.zero_grad()
