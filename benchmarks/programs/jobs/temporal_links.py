"""Predicts who edits which page next with a temporal graph network, as PyTorch Geometric's TGN example does."""

import torch
from torch import nn
from torch_geometric.data import TemporalData
from torch_geometric.loader import TemporalDataLoader
from torch_geometric.nn import TGNMemory, TransformerConv
from torch_geometric.nn.models.tgn import IdentityMessage, LastAggregator, LastNeighborLoader

torch.manual_seed(0)
count, users, pages, features, width = 26_000, 8227, 1000, 172, 100
events = TemporalData(
    src=(users * torch.rand(count) ** 4).long(),  # A few users make most of the edits.
    dst=users + (pages * torch.rand(count) ** 2).long(),
    t=torch.randint(1, 30, (count,)).cumsum(0),
    msg=torch.randn(count, features),
)
loader = TemporalDataLoader(events, batch_size=200, neg_sampling_ratio=1.0)
recent = LastNeighborLoader(users + pages, size=10)

memory = TGNMemory(users + pages, features, width, width, IdentityMessage(features, width, width), LastAggregator())
attend = TransformerConv(width, width // 2, heads=2, dropout=0.1, edge_dim=features + width)
judge = nn.Sequential(nn.Linear(2 * width, width), nn.ReLU(), nn.Linear(width, 1))
optimizer = torch.optim.Adam(nn.ModuleList([memory, attend, judge]).parameters(), lr=1e-4)
place, criterion = torch.empty(users + pages, dtype=torch.long), nn.BCEWithLogitsLoss()
for _ in range(2):
    memory.reset_state()
    recent.reset_state()
    total = 0
    for batch in loader:
        optimizer.zero_grad()
        nodes, edges, earlier = recent(batch.n_id)
        place[nodes] = torch.arange(len(nodes))
        state, updated = memory(nodes)
        ages = memory.time_enc((updated[edges[0]] - events.t[earlier]).float())
        state = attend(state, edges, torch.cat([ages, events.msg[earlier]], 1))
        real, made_up = (
            judge(torch.cat([state[place[batch.src]], state[place[end]]], 1)) for end in (batch.dst, batch.neg_dst)
        )
        loss = criterion(real, torch.ones_like(real)) + criterion(made_up, torch.zeros_like(made_up))
        memory.update_state(batch.src, batch.dst, batch.t, batch.msg)
        recent.insert(batch.src, batch.dst)
        loss.backward()
        optimizer.step()
        memory.detach()
        total += loss.item()
    print(total / len(loader))
