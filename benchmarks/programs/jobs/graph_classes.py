"""Classifies molecule-sized graphs with a GIN, set up as in PyTorch Geometric's example for TU data sets."""

import torch
from torch_geometric import seed_everything
from torch_geometric.data import Data, InMemoryDataset
from torch_geometric.loader import DataLoader
from torch_geometric.nn import MLP, GINConv, global_add_pool
from torch_geometric.utils import to_undirected


def molecule():
    """A tree with a few rings, of the size of those in NCI1."""
    size = int(torch.randint(15, 45, ()))
    atoms, later = torch.randint(37, (size,)), torch.arange(1, size)
    bonds = torch.cat([torch.stack([later, (torch.rand(size - 1) * later).long()]), torch.randint(size, (2, 3))], 1)
    return Data(torch.eye(37)[atoms], to_undirected(bonds), y=((atoms < 6).sum() > 4).long()[None])


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList(GINConv(MLP([width, 32, 32])) for width in [37, 32, 32, 32, 32])
        self.head = MLP([32, 32, 2], norm=None, dropout=0.5)

    def forward(self, batch):
        hidden = batch.x
        for layer in self.layers:
            hidden = layer(hidden, batch.edge_index).relu()
        return self.head(global_add_pool(hidden, batch.batch, size=len(batch.y)))


@torch.no_grad()
def accuracy(loader):
    model.eval()
    return sum(int((model(batch).argmax(1) == batch.y).sum()) for batch in loader) / len(loader.dataset)


seed_everything(0)
graphs = InMemoryDataset()
graphs.data, graphs.slices = graphs.collate([molecule() for _ in range(4110)])
graphs = graphs.shuffle()
training = DataLoader(graphs[:0.9], batch_size=128, shuffle=True)
testing = DataLoader(graphs[0.9:], batch_size=128)

model = Network()
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for epoch in range(36):
    model.train()
    total = 0
    for batch in training:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(batch), batch.y)
        loss.backward()
        optimizer.step()
        total += loss.item()
    print(epoch, total / len(training), accuracy(training), accuracy(testing))
