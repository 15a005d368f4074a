"""Libraries for equations, radial MRI, tables and metric learning."""

from programs.table import DYNAMO, KEEP_MEMORY, ONE_THREAD, Program, Variant

# The validation grid is fixed, so its four batches are the same: one gives the same loss.
ONE_VALIDATION = {"xy_max=(1, 1))": "xy_max=(1, 1), n_batches_valid=1)"}
# Single precision could change the error, which the script prints.
FLOAT32 = {
    "torch.manual_seed(0)": "torch.manual_seed(0)\ntorch.set_default_dtype(torch.float32)",
    "(x, y, to_numpy": "(x.astype(np.float32), y.astype(np.float32), to_numpy",
}
# The same operator up to interpolation error; the script prints each slice's error.
TOEPLITZ = {
    "def normal(image):": 'kernel = tkbn.calc_toeplitz_kernel(ktraj, SIZE, norm="ortho")\n\n\ndef normal(image):',
    'adjoint(forward(image, ktraj, smaps=smaps, norm="ortho"), ktraj, smaps=smaps, norm="ortho")': 'tkbn.ToepNufft()(image, kernel, smaps=smaps, norm="ortho")',
}
FUSED = {"Adam(model.parameters())": "Adam(model.parameters(), fused=True)"}
# Half the steps, at twice the rate; the script prints the accuracy.
BATCH_256 = {
    "batch_size=128, shuffle": "batch_size=256, shuffle",
    "Adam(model.parameters())": "Adam(model.parameters(), lr=2e-3, fused=True)",
}
NO_ATTENTION_DROPOUT = {
    "optimizer = torch": "for layer in model.backbone.transformer.layers:\n    layer.self_attn.dropout = 0\noptimizer = torch"
}
# Decodes and resizes once, before the random steps: the same pixels.
CACHE = {
    "    transforms.Resize(64),\n": "",
    "trunk = models.resnet18()": "small = {p: transforms.Resize(64)(photos.loader(p)) for p, _ in photos.samples}\n"
    "photos.loader = small.__getitem__\ntrunk = models.resnet18()",
}
DECODE_ONCE = {
    "trunk = models": "photos.loader = {path: photos.loader(path) for path, _ in photos.samples}.get\ntrunk = models"
}
NO_WORKERS = {"    dataset=photos,": "    dataset=photos,\n    dataloader_num_workers=0,"}

PROGRAMS = [
    Program(
        "neurodiffeq",
        "python laplace_pinn.py",
        {
            "float32": Variant(edits=FLOAT32, rules=("double_precision",)),
            "one-validation": Variant(edits=ONE_VALIDATION),
            "one-validation-float32": Variant(edits=ONE_VALIDATION | FLOAT32),
            "one-validation-float32-one-thread": Variant(edits=ONE_VALIDATION | FLOAT32, environment=ONE_THREAD),
        },
        imports=DYNAMO,
    ),
    Program(
        "torchkbnufft",
        "python radial_mri.py",
        {
            "keep-memory": Variant(environment=KEEP_MEMORY),
            "toeplitz": Variant(edits=TOEPLITZ),
            "toeplitz-keep-memory": Variant(edits=TOEPLITZ, environment=KEEP_MEMORY),
        },
    ),
    Program(
        "pytorch-frame",
        "python frame_table.py",
        {
            "fused-keep-memory": Variant(edits=FUSED, environment=KEEP_MEMORY),
            "batch-256-fused-keep-memory": Variant(edits=BATCH_256, environment=KEEP_MEMORY),
            "no-attention-dropout": Variant(edits=NO_ATTENTION_DROPOUT, rules=("math_attention",)),
        },
        imports=DYNAMO,
    ),
    Program(
        "metric-learning",
        "python metric_photos.py",
        {
            "decode-once": Variant(edits=DECODE_ONCE, rules=("too_few_cpus",)),
            "cache": Variant(edits=CACHE),
            "cache-no-workers": Variant(edits=CACHE | NO_WORKERS),
        },
        imports=DYNAMO,
        simulated=True,
    ),
]
