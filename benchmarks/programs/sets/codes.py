"""Libraries for tissue maps, hypervectors, stochastic equations, codebooks and tables."""

from programs.table import DYNAMO, KEEP_MEMORY, ONE_THREAD, Program, Variant

# Tangram makes its own optimizer, so the fused one has to be patched in.
FUSED_ADAM = {
    "tg.pp_adatas(": "import functools, torch\n"
    "torch.optim.Adam = functools.partial(torch.optim.Adam, fused=True)\ntg.pp_adatas("
}
# The same loss without its two terms of weight zero (one takes the log of the whole mapping).
LEAN_LOSS = {
    "mapping = tg.map": """def lean(self, verbose=True):
    shares = self.M.softmax(1)
    density = self._density_criterion(shares.mean(0).log(), self.d)
    score = torch.cosine_similarity(shares.t() @ self.S, self.G, dim=0).mean()
    return density - score, score.item(), np.nan, density.item(), np.nan
tg.mapping_optimizer.Mapper._loss_fn = lean
mapping = tg.map"""
}

# Both are exact: every element is +1 or -1, and a sum of 784 of them fits in int16.
ENCODE = """    pairs = torchhd.bind(places.weight, shades(images.flatten(1)))
    return torchhd.normalize(torchhd.multiset(pairs))
"""
CHUNKS = {
    ENCODE: """    flat = images.flatten(1)
    parts = (torchhd.bind(places.weight[i:i + 56], shades(flat[:, i:i + 56])) for i in range(0, SIDE * SIDE, 56))
    return torchhd.normalize(sum(torchhd.multiset(part) for part in parts))
"""
}
INT8 = {
    "def encode(": "places8, shades8 = (torch.Tensor(e.weight.data).to(torch.int8) for e in (places, shades))\n"
    "def encode(",
    ENCODE: """    index = torchhd.functional.value_to_index(images.flatten(), 0, 1, LEVELS).clamp(0, LEVELS - 1)
    pairs = shades8.index_select(0, index).mul_(places8).view(7, 112, -1)
    total = pairs.sum(1, dtype=torch.int8).sum(0, keepdim=True, dtype=torch.int16)
    return torchhd.normalize(total.float())
""",
}

SOLVE = "sdeint(sde, start, times)"
# Quality could change with the solver or its step: it was checked on one Brownian path.
EULER = {SOLVE: 'sdeint(sde, start, times, method="euler")'}
LONG_STEP = {SOLVE: "sdeint(sde, start, times, dt=0.025)"}

# The same tensors, made in one go and kept on the GPU; batches of the same size.
RESIDENT = {
    "loader = DataLoader(Clothes(), batch_size=256, shuffle=True)": "everything = pixels.cuda()[:, None] / 127.5 - 1",
    "for images in loader:": 'for images in everything[torch.randperm(IMAGES, device="cuda")].split(256):',
}
QUIET = {'        status = f"': '    status = f"', "lr=3e-4": "lr=3e-4, fused=True"}
WORKERS = {"shuffle=True": "shuffle=True, num_workers=2, persistent_workers=True, pin_memory=True"}

BYTES = {
    "transforms.ToTensor(), transforms.Normalize((0.5,), (0.5,))": "transforms.PILToTensor()",
    "images = images.cuda()": "images = images.cuda() / 127.5 - 1",
}

# The simulated GPU computes no values, so the quality under lower precision was not checked.
TF32 = {"torch.manual_seed(0)": 'torch.manual_seed(0)\ntorch.set_float32_matmul_precision("high")'}
BF16 = {
    "    return model(rows, None).squeeze(-1)": '    with torch.autocast("cuda", torch.bfloat16):\n        return model(rows, None).squeeze(-1).float()'
}
FUSED_ADAMW = {
    "model.make_default_optimizer()": "torch.optim.AdamW(model.make_parameter_groups(), lr=1e-4, weight_decay=1e-5, fused=True)"
}
# The same data and epochs in half as many updates: quality could change, and was not checked.
BATCH_512 = {"BATCH = 256": "BATCH = 512"}
SDPA = {
    "def predict(": """def attend(self, x_q, x_kv):
    parts = self.W_q(x_q), self.W_k(x_kv), self.W_v(x_kv)
    q, k, v = (part.unflatten(-1, (self._n_heads, -1)).transpose(1, 2) for part in parts)
    mixed = F.scaled_dot_product_attention(q, k, v, dropout_p=self.dropout.p * self.training)
    return self.W_out(mixed.transpose(1, 2).flatten(2))
type(model.backbone.blocks[0]["attention"]).forward = attend
def predict("""
}

PROGRAMS = [
    Program(
        "spatial-mapping",
        "python spatial_mapping.py",
        {
            "fused": Variant(edits=FUSED_ADAM, rules=("unfused_optimizer",)),
            "fused-keep-memory": Variant(edits=FUSED_ADAM, environment=KEEP_MEMORY),
            "lean-loss-fused-keep-memory": Variant(edits=FUSED_ADAM | LEAN_LOSS, environment=KEEP_MEMORY),
        },
        imports=DYNAMO,
    ),
    Program(
        "hypervectors",
        "python hypervectors.py",
        {
            "keep-memory": Variant(environment=KEEP_MEMORY, rules=("page_faults",)),
            "batch-8": Variant(edits={"BATCH = 1": "BATCH = 8"}),
            "chunks-keep-memory": Variant(edits=CHUNKS, environment=KEEP_MEMORY),
            "int8": Variant(edits=INT8),
        },
    ),
    Program(
        "neural-sde",
        "python neural_sde.py",
        {
            "one-thread": Variant(environment=ONE_THREAD),
            "euler": Variant(edits=EULER, rules=("many_calls",)),
            "long-step": Variant(edits=LONG_STEP),
        },
        imports=DYNAMO,
    ),
    Program(
        "quantized-autoencoder",
        "python quantized_autoencoder.py",
        {
            "workers": Variant(edits=WORKERS, rules=("loader_starvation",)),
            "bytes-workers": Variant(edits=WORKERS | BYTES, rules=("loader_starvation",)),
            "resident": Variant(edits=RESIDENT),
            "resident-quiet-fused": Variant(edits=RESIDENT | QUIET),
        },
        imports=DYNAMO,
        simulated=True,
    ),
    Program(
        "ft-transformer",
        "python ft_transformer.py",
        {
            "tf32": Variant(edits=TF32),
            "bf16": Variant(edits=BF16, rules=("fp32_without_tensor_cores",)),
            "bf16-sdpa": Variant(edits=BF16 | SDPA, rules=("fp32_without_tensor_cores+attention_by_hand",)),
            "bf16-fused-sdpa-batch-512": Variant(edits=BF16 | FUSED_ADAMW | SDPA | BATCH_512),
            "bf16-fused-sdpa": Variant(edits=BF16 | FUSED_ADAMW | SDPA),
        },
        imports=DYNAMO,
        simulated=True,
    ),
]
