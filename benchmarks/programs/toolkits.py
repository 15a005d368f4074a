"""More known programs: reranking, translation, recommendation, outliers, ODEs, privacy, LoRA and Lightning."""

from programs.table import DYNAMO, KEEP_MEMORY, ONE_THREAD, Program, Variant

# Scores in bf16 are within 0.05 of the default's, so only near ties swap; small batches pad less and change no score.
RERANK_BF16 = {'L6-v2")': 'L6-v2", model_kwargs={"dtype": "bfloat16"})'}
RERANK_SMALL = {"top_k=5": "top_k=5, batch_size=4"}

# In bf16, 14 of 80 translations of this word salad come out differently; the batch size changes none.
T5_BF16 = {"model = T5": "torch.set_grad_enabled(False)\nmodel = T5", 'small")\norder': 'small", dtype=torch.bfloat16)\norder'}
T5_SORTED = {"list(range(len(lines)))": "sorted(range(len(lines)), key=lambda i: len(lines[i]))", "BATCH = 8": "BATCH = 16"}
T5_BATCH = {"BATCH = 8": "BATCH = 40"}

# The negative sampler looks up every draw in a sparse dictionary; a dense table gives the same draws.
DENSE = {
    "model = cornac": "table = split.train_set.matrix.toarray()\n"
    "type(split.train_set).dok_matrix = property(lambda self: table)\nmodel = cornac"
}
# Draws a batch's negatives at once, from the same distribution. The ratings are random, so rankings stay at chance.
SAMPLER = {
    "model = cornac": """seen = split.train_set.matrix.toarray() > 0
def batches(self, batch_size, shuffle, binary, num_zeros):
    for ids in self.idx_iter(len(self.uir_tuple[0]), batch_size, shuffle):
        users, items = self.uir_tuple[0][ids], self.uir_tuple[1][ids]
        again = users.repeat(num_zeros)
        drawn = self.rng.randint(0, self.num_items, len(again))
        while (bad := seen[again, drawn]).any():
            drawn[bad] = self.rng.randint(0, self.num_items, bad.sum())
        yield np.r_[users, again], np.r_[items, drawn], np.r_[np.ones_like(items), np.zeros_like(drawn)]
type(split.train_set).uir_iter = batches
model = cornac"""
}
FUSE_ADAM = "import functools, torch\ntorch.optim.Adam = functools.partial(torch.optim.Adam, fused=True)\n"
NEUMF_FUSED = {
    "cornac.Experiment": "from cornac.models.ncf.backend_pt import optimizer_dict\n"
    "optimizer_dict['adam'] = lambda *a, **k: torch.optim.Adam(*a, **k, fused=True)\ncornac.Experiment"
}

# With the higher learning rate, the last loss is 0.412 against 0.411, and the ROC is the same.
PYOD_BATCH = {"AutoEncoder()": "AutoEncoder(batch_size=256, lr=3e-3)"}
PYOD_FUSED = {"train, test, _": FUSE_ADAM + "train, test, _"}

# The default tolerances are at the limit of float32. Each of these ends with a like loss and error on the whole path.
ODE_RK4 = {"times[:10])": 'times[:10], method="rk4")'}
ODE_MIDPOINT = {"times[:10])": 'times[:10], method="midpoint")', "lr=3e-3": "lr=3e-3, fused=True"}
ODE_TOLERANCE = {"times[:10])": "times[:10], rtol=1e-4, atol=1e-6)", "field, start, times)": "field, start, times, rtol=1e-5, atol=1e-7)"}

# The batch size is part of the privacy budget, so it stays. Every variant prints the default's losses.
GHOST = {
    "model, optimizer, loader = engine": "model, optimizer, criterion, loader = engine",
    "max_grad_norm=1.0": 'max_grad_norm=1.0, criterion=criterion, grad_sample_mode="ghost"',
}
EXPANDED = {"max_grad_norm=1.0": 'max_grad_norm=1.0, grad_sample_mode="ew"'}
# Max pooling is far quicker channels-last. Only the pools change layout: Opacus's per-sample gradients of a convolution
# assume contiguous inputs, and converting the whole model makes it learn worse.
POOLS = {
    "model = nn.Sequential(": """class Pool(nn.MaxPool2d):
    def forward(self, x):
        return super().forward(x.contiguous(memory_format=torch.channels_last)).contiguous()
nn.MaxPool2d = Pool
model = nn.Sequential("""
}
# The whole model channels-last, with contiguous inputs for those per-sample gradients.
CHANNELS_LAST = {
    "optimizer = torch.optim": """from opacus.grad_sample import conv
unfold = conv.unfold2d
conv.unfold2d = lambda x, **k: unfold(x.contiguous(), **k)
model.to(memory_format=torch.channels_last)
optimizer = torch.optim"""
}

# Learning rates rise with the root of the batch size; the simulated GPU cannot check quality.
LORA_BATCH = {"batch_size=8": "batch_size=32", "lr=2e-4": "lr=4e-4"}
# Batches of similar lengths, in random order, carry little padding.
LORA_GROUPED = {
    "loader = DataLoader(rows, batch_size=8, shuffle=True, collate_fn=DataCollatorForLanguageModeling(tokenizer, mlm=False))": """\
import copy
rows.sort(key=lambda row: len(row["input_ids"]))
collate = DataCollatorForLanguageModeling(tokenizer, mlm=False)
loader = DataLoader([collate(rows[i : i + 16]) for i in range(0, len(rows), 16)], batch_size=None, shuffle=True, collate_fn=copy.copy)""",
    "lr=2e-4": "lr=3e-4",
}
LORA_AUTOCAST = {"loss = model(": 'with torch.autocast("cuda", torch.bfloat16):\n            loss = model('}
LORA_FUSED = {"model.parameters(),": "model.parameters(), fused=True,"}

WORKERS = {"shuffle=True": "shuffle=True, num_workers=2, persistent_workers=True, pin_memory=True"}
ON_GPU = {
    "T.ToTensor(), normalize]": "T.PILToTensor()]",
    "self.net(images)": "self.net((images / 255 - self.mean) / self.std)",
    "num_classes=4)": """num_classes=4)
        self.register_buffer("mean", torch.tensor(normalize.mean).view(3, 1, 1))
        self.register_buffer("std", torch.tensor(normalize.std).view(3, 1, 1))""",
}
HALF = {"max_epochs=3": 'max_epochs=3, precision="16-mixed"'}
DECODED = {
    "augment)]": "augment, loader=functools.cache(datasets.folder.pil_loader))]",
    "import torch\n": "import functools\nimport torch\n",
}

TOOLKITS = [
    Program(
        "rerank",
        "python rerank.py",
        {
            "small-batches": Variant(edits=RERANK_SMALL),
            "bf16": Variant(edits=RERANK_BF16),
            "all": Variant(edits=RERANK_BF16 | RERANK_SMALL, environment=KEEP_MEMORY),
        },
    ),
    Program(
        "translate",
        "python translate.py",
        {
            "batch": Variant(edits=T5_BATCH),
            "bf16": Variant(edits=T5_BF16),
            "bf16-batch": Variant(edits=T5_BF16 | T5_BATCH, environment=KEEP_MEMORY),
            "bf16-sorted": Variant(edits=T5_BF16 | T5_SORTED, environment=KEEP_MEMORY),
        },
    ),
    Program(
        "cornac",
        "python neumf.py",
        {
            "dense-lookup": Variant(edits=DENSE),
            "sampler-fused": Variant(edits=SAMPLER | NEUMF_FUSED),
            "all": Variant(edits=SAMPLER | NEUMF_FUSED, environment=ONE_THREAD),
        },
        imports=DYNAMO,
    ),
    Program(
        "pyod",
        "python outliers.py",
        {
            "fused": Variant(edits=PYOD_FUSED),
            "batch-fused": Variant(edits=PYOD_BATCH | PYOD_FUSED),
            # Numba takes longer to compile the distance function than NumPy takes to run it.
            "all": Variant(edits=PYOD_BATCH | PYOD_FUSED, environment=KEEP_MEMORY | {"NUMBA_DISABLE_JIT": "1"}),
        },
        imports=DYNAMO,
    ),
    Program(
        "torchdiffeq",
        "python neural_ode.py",
        {
            "tolerance": Variant(edits=ODE_TOLERANCE),
            "rk4": Variant(edits=ODE_RK4),
            "all": Variant(edits=ODE_TOLERANCE | ODE_MIDPOINT, environment=ONE_THREAD),
        },
        imports=DYNAMO,
    ),
    Program(
        "opacus",
        "python private_cnn.py",
        {
            "pools": Variant(edits=POOLS),
            "ghost": Variant(edits=GHOST),
            "channels-last": Variant(edits=CHANNELS_LAST, environment=KEEP_MEMORY),
            "pools-expanded-weights": Variant(edits=POOLS | EXPANDED, environment=KEEP_MEMORY),
        },
        imports=DYNAMO,
    ),
    Program(
        "peft-gpu",
        "python lora.py",
        {
            "batch": Variant(edits=LORA_BATCH),
            "grouped": Variant(edits=LORA_GROUPED),
            "all": Variant(edits=LORA_GROUPED | LORA_AUTOCAST | LORA_FUSED),
        },
        imports=DYNAMO,
        simulated=True,
    ),
    Program(
        "lightning-gpu",
        "python lit_resnet.py",
        {
            "workers": Variant(edits=WORKERS),
            "workers-normalise-on-gpu": Variant(edits=WORKERS | ON_GPU),
            "all": Variant(edits=WORKERS | ON_GPU | DECODED | HALF, environment=KEEP_MEMORY),
        },
        imports=DYNAMO,
        simulated=True,
    ),
]
