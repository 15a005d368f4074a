"""Libraries for scans, brain signals, formulas, search and compression."""

from programs.table import DYNAMO, KEEP_MEMORY, ONE_THREAD, Program, Variant

# pykan
# Lower precision: the same formula is found, with test RMSE 8e-5 against 2e-4. Long fits would stop at a higher error.
FLOAT32 = {"torch.set_default_dtype(torch.float64)\n": ""}

# deepinv
# The same gradient with one back-projection instead of two; NO_COST skips an objective that is not read. Same PSNR.
ONE_ADJOINT = {
    "solver = dinv": """fidelity = dinv.optim.L2()
fidelity.grad = lambda x, y, physics, *args, **kwargs: physics.A_adjoint(physics.A(x) - y)
solver = dinv""",
    "data_fidelity=dinv.optim.L2()": "data_fidelity=fidelity",
}
NO_COST = {"images = solver(": "solver.has_cost = solver.fixed_point.iterator.has_cost = False\nimages = solver("}
# An approximate adjoint: PSNR 27.302 against 27.303.
IRADON = {"img_width=SIZE, ": "img_width=SIZE, adjoint_via_backprop=False, "}

# braindecode
# The same convolution with the electrodes as channels: validation loss 1.385146 against 1.385147.
CONV1D = {
    "classifier = EEGClassifier(": """def as_conv1d(x, layer=model.conv_time_spat):
    spatial = layer.conv_spat.weight[:, :, 0]
    weight = torch.einsum("ofc,ft->oct", spatial, layer.conv_time.weight[:, 0, :, 0])
    bias = spatial.sum(-1) @ layer.conv_time.bias
    return torch.nn.functional.conv1d(x[:, 0].transpose(1, 2), weight, bias).unsqueeze(-1)


model.conv_time_spat.forward = as_conv1d
classifier = EEGClassifier("""
}
NO_MKLDNN = {"EPOCHS = 5\n": "EPOCHS = 5\ntorch.backends.mkldnn.enabled = False\n"}
CHANNELS_LAST = {"    model,\n": "    model.to(memory_format=torch.channels_last),\n"}

# evotorch
INFERENCE = {"search.run(3000)": "with torch.inference_mode():\n    search.run(3000)"}
# These two leave the search as it is but record less: every tenth generation, and no best-so-far solution.
SPARSE_LOG = {"PandasLogger(search)": "PandasLogger(search, interval=10)"}
NO_STATS = {"vectorized=True": "vectorized=True, store_solution_stats=False", '"best_eval"': '"pop_best_eval"'}

# compressai
PERSISTENT = {"num_workers=4": "num_workers=2, persistent_workers=True"}
BATCH_32 = {"RandomCrop(256), 16": "RandomCrop(256), 32"}
# Decodes each photo once and keeps it as bytes; crops are still drawn afresh each epoch.
CACHED = {
    '    photos = ImageFolder("flat", split=split, transform=transforms.Compose([crop, transforms.ToTensor()]))\n': '    photos = list(ImageFolder("flat", split=split, transform=transforms.PILToTensor()))\n',
    "num_workers=4": "\n                      collate_fn=lambda some: torch.stack([crop(each) for each in some])",
    'batch.to("cuda")\n        main': 'batch.to("cuda", non_blocking=True) / 255\n        main',
    'batch.to("cuda")\n            total': 'batch.to("cuda", non_blocking=True) / 255\n            total',
}

# bf16 in the transforms could change rate and distortion; not checked, as the simulated GPU computes no values.
AMP = {
    '(quality=3).to("cuda")': '(quality=3).to("cuda", memory_format=torch.channels_last)\n'
    'codec.g_a.forward = torch.autocast("cuda", torch.bfloat16)(codec.g_a.forward)\n'
    "codec.g_a.register_forward_hook(lambda module, inputs, latent: latent.float())\n"
    'codec.g_s.forward = torch.autocast("cuda", torch.bfloat16)(codec.g_s.forward)',
}
FUSED = {'"lr": 1e-4}': '"lr": 1e-4, "fused": True}', '"lr": 1e-3}': '"lr": 1e-3, "fused": True}'}

PROGRAMS = [
    Program(
        "deepinv",
        "python ct_reconstruct.py",
        {
            "keep-memory": Variant(environment=KEEP_MEMORY, rules=("page_faults",)),
            "inverse-radon": Variant(edits=IRADON),
            "less-work": Variant(edits=ONE_ADJOINT | NO_COST, environment=KEEP_MEMORY),
            "less-work-inverse-radon": Variant(edits=ONE_ADJOINT | NO_COST | IRADON, environment=KEEP_MEMORY),
        },
        imports=DYNAMO,
    ),
    Program(
        "pykan",
        "python kan_formula.py",
        {
            "keep-memory": Variant(environment=KEEP_MEMORY, rules=("page_faults",)),
            "batch-1800": Variant(edits={"steps=15,": "steps=15, batch=1800,"}, rules=("small_batch",)),
            "float32": Variant(edits=FLOAT32),
            "float32-keep-memory": Variant(edits=FLOAT32, environment=KEEP_MEMORY),
        },
        imports=DYNAMO,
    ),
    Program(
        "braindecode",
        "python eeg_decode.py",
        {
            "channels-last-keep-memory": Variant(edits=CHANNELS_LAST, environment=KEEP_MEMORY),
            "no-mkldnn": Variant(edits=NO_MKLDNN, environment=KEEP_MEMORY),
            "no-accuracy": Variant(
                edits={'["accuracy", ': "[", ', "valid_accuracy"]': ', "train_loss"]'}, rules=("pauses",)
            ),
            "conv1d": Variant(edits=CONV1D, rules=("spanning_filters",)),
            "conv1d-keep-memory": Variant(edits=CONV1D, environment=KEEP_MEMORY),
        },
        imports=DYNAMO,
    ),
    Program(
        "evotorch",
        "python evolve_rastrigin.py",
        {
            "one-thread": Variant(environment=ONE_THREAD),
            "inference-keep-memory": Variant(edits=INFERENCE, environment=KEEP_MEMORY),
            "log-less": Variant(edits=SPARSE_LOG),
            "log-less-no-stats": Variant(edits=SPARSE_LOG | NO_STATS | INFERENCE, environment=KEEP_MEMORY),
        },
    ),
    Program(
        "compressai",
        "python codec_train.py",
        {
            "persistent": Variant(
                edits={"workers=4": "workers=4, persistent_workers=True"}, rules=("worker_restarts",)
            ),
            "batch-32": Variant(edits=BATCH_32, rules=("small_batch",)),
            "persistent-2": Variant(edits=PERSISTENT, rules=("worker_restarts+too_few_cpus",)),
            "persistent-2-batch-32": Variant(
                edits=PERSISTENT | BATCH_32, rules=("worker_restarts+too_few_cpus+small_batch",)
            ),
            "decode-once": Variant(edits=CACHED, rules=("too_few_cpus",)),
            "decode-once-fused-bf16": Variant(edits=CACHED | FUSED | AMP),
        },
        imports=DYNAMO,
        simulated=True,
    ),
]
