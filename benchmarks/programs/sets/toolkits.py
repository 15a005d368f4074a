"""More known programs: reranking, translation, recommendation, outliers, ODEs, privacy, LoRA and Lightning."""

from programs.table import DYNAMO, FUSED_ADAM, KEEP_MEMORY, ONE_THREAD, Program, Variant

# Scores in bf16 are within 0.05 of the default's, so only near ties swap; small batches pad less and change no score.
RERANK_BF16 = {'L6-v2")': 'L6-v2", model_kwargs={"dtype": "bfloat16"})'}
RERANK_SMALL = {"top_k=5": "top_k=5, batch_size=4"}

# In bf16, 14 of 80 translations of this word salad come out differently; the batch size changes none.
T5_BF16 = {'small")\norder': 'small", dtype="bfloat16")\norder'}
T5_SORTED = {"list(range(len(lines)))": "sorted(range(len(lines)), key=lambda i: len(lines[i]))"}
T5_BATCH = {"BATCH = 8": "BATCH = 40"}

# Draws a batch's negatives at once, from the same distribution. The ratings are random, so rankings stay at chance.
SAMPLER = {
    "model = cornac": """import numpy as np
seen = split.train_set.matrix.toarray() > 0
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
NEUMF_FUSED = {
    "cornac.Experiment": "import torch\nfrom cornac.models.ncf.backend_pt import optimizer_dict\n"
    "optimizer_dict['adam'] = lambda *a, **k: torch.optim.Adam(*a, **k, fused=True)\ncornac.Experiment"
}

# With the higher learning rate, the last loss is 0.412 against 0.411, and the ROC is the same.
PYOD_BATCH = {"AutoEncoder()": "AutoEncoder(batch_size=256, lr=3e-3)"}
PYOD_FUSED = {"train, test, _": FUSED_ADAM + "train, test, _"}

# The default tolerances are at the limit of float32. Each of these ends with a like loss and error on the whole path.
ODE_MIDPOINT = {"times[:10])": 'times[:10], method="midpoint")', "lr=3e-3": "lr=3e-3, fused=True"}
ODE_TOLERANCE = {
    "times[:10])": "times[:10], rtol=1e-4, atol=1e-6)",
    "field, start, times)": "field, start, times, rtol=1e-5, atol=1e-7)",
}

# The batch size is part of the privacy budget, so it stays. Every variant prints the default's losses.
# Opacus's per-sample gradients of a convolution assume contiguous inputs: without the patch, the model learns worse.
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

PROGRAMS = [
    Program(
        "rerank",
        "python rerank.py",
        {
            "batch-4": Variant(edits=RERANK_SMALL, rules=("padding",)),
            "bfloat16-batch-4-keep-memory": Variant(edits=RERANK_BF16 | RERANK_SMALL, environment=KEEP_MEMORY),
        },
    ),
    Program(
        "translate",
        "python translate.py",
        {
            "batch-40-keep-memory": Variant(edits=T5_BATCH, environment=KEEP_MEMORY),
            "batch-64-sorted": Variant(edits=T5_SORTED | {"BATCH = 8": "BATCH = 64"}, rules=("small_batch",)),
            "bfloat16-batch-40-keep-memory": Variant(edits=T5_BF16 | T5_BATCH, environment=KEEP_MEMORY),
        },
    ),
    Program(
        "cornac",
        "python neumf.py",
        {
            "sampler": Variant(edits=SAMPLER, rules=("host_code",)),
            "sampler-fused-one-thread": Variant(edits=SAMPLER | NEUMF_FUSED, environment=ONE_THREAD),
        },
        imports=DYNAMO,
    ),
    Program(
        "pyod",
        "python outliers.py",
        {
            "batch-128": Variant(edits={"AutoEncoder()": "AutoEncoder(batch_size=128)"}, rules=("small_batch",)),
            # Numba takes longer to compile the distance function than NumPy takes to run it.
            "batch-256-fused-keep-memory-no-numba": Variant(
                edits=PYOD_BATCH | PYOD_FUSED, environment=KEEP_MEMORY | {"NUMBA_DISABLE_JIT": "1"}
            ),
        },
        imports=DYNAMO,
    ),
    Program(
        "torchdiffeq",
        "python neural_ode.py",
        {
            "tolerances": Variant(edits=ODE_TOLERANCE, rules=("many_calls",)),
            "midpoint-fused-one-thread": Variant(edits=ODE_TOLERANCE | ODE_MIDPOINT, environment=ONE_THREAD),
        },
        imports=DYNAMO,
    ),
    Program(
        "opacus",
        "python private_cnn.py",
        {"channels-last-keep-memory": Variant(edits=CHANNELS_LAST, environment=KEEP_MEMORY)},
        imports=DYNAMO,
    ),
    Program(
        "peft",
        "python lora.py",
        {
            "batch-32": Variant(edits=LORA_BATCH),
            "batch-32-grouped": Variant(
                edits={old: new.replace("16", "32") for old, new in LORA_GROUPED.items()}, rules=("small_batch",)
            ),
            "batch-16-grouped": Variant(edits=LORA_GROUPED),
        },
        imports=DYNAMO,
        simulated=True,
    ),
    Program(
        "lightning",
        "python lit_resnet.py",
        {
            "two-workers": Variant(edits=WORKERS, rules=("loader_starvation",)),
            "two-workers-decode-once-fp16": Variant(edits=WORKERS | ON_GPU | DECODED | HALF, environment=KEEP_MEMORY),
        },
        imports=DYNAMO,
        simulated=True,
    ),
]
