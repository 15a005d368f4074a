"""Records steps with and without a needless large tensor, and prints the right answers. usage: oversized.py FOLDER"""

import json
import sys

import torch
import torch.nn.functional as F


def learned(*shape):
    return torch.randn(shape, requires_grad=True)


a, b, head, hidden, table = learned(600, 16), learned(600, 16), learned(900, 8), learned(16, 20, 8), learned(9000, 32)
tokens, square = torch.randint(900, (16, 20)), learned(600, 600)


def in_parts(rows):
    return sum(rows[..., at : at + 90].tanh() for at in range(0, 900, 90))


@torch.library.custom_op("extension::clip", mutates_args=())
def clip(rows: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(rows.numpy().clip(0))


STEPS = {
    "last position": ("dropped", lambda: F.linear(hidden, head)[:, -1].softmax(-1)),
    "last position, kept as a row": ("dropped", lambda: F.linear(hidden, head)[:, -1:, :].softmax(-1)),
    "diagonal of a product": ("dropped", lambda: torch.diag(a @ b.T).exp()),
    "squared distances": ("distances", lambda: (a[:, None] - b[None]).pow(2).sum(-1)),
    "norms": ("distances", lambda: (a.unsqueeze(1) - b).norm(dim=-1)),
    "dot products": ("products", lambda: (a[:, None] * b[None]).sum(-1)),
    "one-hot rows": ("one_hot", lambda: F.one_hot(tokens, 900).float() @ head),
    "diagonal matrix": ("diagonal", lambda: torch.diag(a[:, 0]) @ b),
    "few rows of a table": ("embedding", lambda: F.embedding(tokens, table)),
    "attention without a softmax": ("factor", lambda: (a @ b.T / 4) @ a),
    "square matrices before a vector": ("factor", lambda: square @ square @ a[:, :1]),
    "a merged low-rank weight": ("merged", lambda: F.linear(a.T, square.detach() + a @ b.T)),
    "two layers": (None, lambda: F.linear(F.linear(a, b), b.T)),
    "an extension between products": (None, lambda: clip(a.detach() @ b.detach().T) @ a),
    "attention": (None, lambda: (a @ b.T).softmax(-1) @ a),
    "attention with a mask as a factor": (None, lambda: (a @ b.T * square) @ a),
    "square matrices": (None, lambda: square @ square @ square),
    "shifted logits": (None, lambda: F.linear(hidden, head)[:, :-1].softmax(-1)),
    "a batch of one": (None, lambda: F.linear(hidden.view(1, 320, 8), head)[0].softmax(-1)),
    "every position in turn": (None, lambda: sum(each[:, t].exp() for each in [F.linear(hidden, head)] for t in range(20))),
    "every part in turn": (None, lambda: in_parts(F.linear(hidden, head))),
    "a contrastive loss": (None, lambda: (scores := a @ b.T).diag() - scores.logsumexp(1)),
    "additive attention": (None, lambda: (a[:, None] - b[None]).tanh().sum(-1)),
    "an outer product": (None, lambda: (a[:, :1] * b[:, 0]).sum(-1)),
    "one-hot targets": (None, lambda: F.one_hot(tokens, 900) * F.linear(hidden, head)),
    "a diagonal that is added": (None, lambda: (torch.diag(a[:, 0]) + square) @ b),
    "a tied table": (None, lambda: F.linear(F.embedding(tokens, table), table)),
    "sparse gradients": (None, lambda: F.embedding(tokens, table, sparse=True)),
}  # fmt: skip


for name, (_, step) in STEPS.items():
    table.grad = None
    with torch.profiler.profile(record_shapes=True) as profile:
        step().sum().backward()
    profile.export_chrome_trace(f"{sys.argv[1]}/{name}.json")
print(json.dumps({name: [cause] * bool(cause) for name, (cause, _) in STEPS.items()}))
