"""Trains the GPT-like decoder of x-transformers on token sequences."""

import torch
from x_transformers import AutoregressiveWrapper, Decoder, TransformerWrapper

torch.manual_seed(0)
tokens = torch.randint(0, 20000, (640, 1024))
loader = torch.utils.data.DataLoader(tokens, batch_size=4, shuffle=True)
net = TransformerWrapper(num_tokens=20000, max_seq_len=1024, attn_layers=Decoder(dim=512, depth=12, heads=8))
model = AutoregressiveWrapper(net).cuda()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-4)

for batch in loader:
    loss = model(batch.cuda())
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
    optimizer.step()
    optimizer.zero_grad()
    print("loss", loss.item())
