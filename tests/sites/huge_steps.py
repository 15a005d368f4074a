"""Each step is tens of thousands of small operators, as an unrolled recurrent network's is."""

import argparse
import atexit
import gc
import re
from pathlib import Path

gc.disable()  # Walking torch's objects, as it loads and at the exit, is much of a short job.
atexit.register(gc.freeze)

import torch  # noqa: E402

parser = argparse.ArgumentParser()
parser.add_argument("--cells", type=int, required=True, help="each is about 130 operators of a step")
parser.add_argument("--fill-to-mb", type=int, help="after the first step, take memory until the process has this much")
args = parser.parse_args()

torch.manual_seed(0)
model, rows = torch.nn.LSTMCell(8, 8), torch.randn(2, 8)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range(1, 11):
    state = None
    for _ in range(args.cells):
        state = model(rows, state)
    loss = state[0].square().sum()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step == 1 and args.fill_to_mb:
        used_kb = int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1])
        ballast = b"x" * ((args.fill_to_mb << 20) - (used_kb << 10))
print(f"loss {loss.item():.6f}")
