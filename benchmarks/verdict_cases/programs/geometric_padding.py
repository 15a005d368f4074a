"""PyTorch Geometric trains dense layers on small graphs. Planted: each is padded to the data set's largest graph."""

import torch
from planting import PLANTED, stopwatch
from torch_geometric.data import Batch, Data
from torch_geometric.nn import DenseSAGEConv
from torch_geometric.utils import to_dense_adj, to_dense_batch

MAX_NODES = 110 if PLANTED else None


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList(DenseSAGEConv(inner, 256) for inner in (16, 256, 256))

    def forward(self, x, adjacency, mask):
        for layer in self.layers:
            x = layer(x, adjacency, mask).relu()
        return x.sum(1)[:, :2]


torch.manual_seed(0)
sizes = torch.randint(30, 40, (12, 24)).tolist()
batches = [Batch.from_data_list([Data(torch.randn(n, 16), torch.randint(n, (2, 80))) for n in row]) for row in sizes]
model, labels = Network(), torch.randint(2, (24,))
optimizer = torch.optim.Adam(model.parameters(), fused=True)
with stopwatch():
    for graphs in batches * 9:
        x, mask = to_dense_batch(graphs.x, graphs.batch, max_num_nodes=MAX_NODES)
        adjacency = to_dense_adj(graphs.edge_index, graphs.batch, max_num_nodes=MAX_NODES)
        torch.nn.functional.cross_entropy(model(x, adjacency, mask), labels).backward()
        optimizer.step()
        optimizer.zero_grad()
