"""Libraries for gaps in series, densities, MRI and transformers."""

from programs.table import DYNAMO, KEEP_MEMORY, ONE_THREAD, Program, Variant

# Batch 64 is left out: no real gain over these, and test MAE 0.263 against 0.205. Fused Adam keeps 0.205.
SAITS_FUSED = {
    "model.fit(": "model.optimizer.torch_optimizer = torch.optim.Adam(model.model.parameters(), fused=True)\nmodel.fit("
}
# The same distribution, drawn in one call. Final loss 1.70 to 1.71 against a noisy 2.01.
NVP_FUSED = {"weight_decay=1e-5": "weight_decay=1e-5, fused=True"}
NVP_DRAW = {
    "losses = []": "losses = []\npoints = target.sample(300 * 512).split(512)",
    "target.sample(512)": "points[_step]",
}
NVP_TRACE = {
    "for _step in": (
        'model = torch.jit.trace_module(model, {"forward_kld": points[0]}, check_trace=False)\n'
        "torch._C._set_graph_executor_optimize(False)\nfor _step in"
    )
}
# The layout leaves the loss at 0.391; workers draw other augmentations (0.388).
MRI_LAYOUT = {"optimizer = torch": "model.to(memory_format=torch.channels_last_3d)\noptimizer = torch"}
MRI_WORKERS = {"max_length=300": "max_length=300, num_workers=2"}
# bf16 could change quality, here and for the ViT; the simulator computes no values, so it is not checked.
LM_BF16 = {
    "    loss = model(batch.cuda())": (
        '    with torch.autocast("cuda", torch.bfloat16):\n        loss = model(batch.cuda())'
    )
}
LM_FLASH = {"heads=8": "heads=8, attn_flash=True"}
LM_REST = {"lr=1e-4": "lr=1e-4, fused=True", '    print("loss", loss.item())': 'print("loss", loss.item())'}
VIT_WORKERS = {"shuffle=True": "shuffle=True, num_workers=2, persistent_workers=True, pin_memory=True"}
VIT_BF16 = {
    "        loss = torch": '        with torch.autocast("cuda", torch.bfloat16):\n            loss = torch',
    "lr=3e-5": "lr=3e-5, fused=True",
}
# Decodes each photo once, crops and flips it afresh as bytes, and converts to floats on the GPU.
VIT_CACHE = {
    "from vit_pytorch": "from torchvision.transforms import v2\nfrom vit_pytorch",
    "transforms.RandomResizedCrop(256), transforms.RandomHorizontalFlip(), transforms.ToTensor()": (
        "v2.RandomResizedCrop(256), v2.RandomHorizontalFlip()"
    ),
    "loader = DataLoader(": (
        "from torchvision.io import decode_image\n"
        "photos.loader = {path: decode_image(path) for path, _ in photos.samples}.get\nloader = DataLoader("
    ),
    "images.cuda(), labels.cuda()": "images.cuda(non_blocking=True) / 255, labels.cuda(non_blocking=True)",
    "total += loss.item()": "total += loss.detach()",
}

PROGRAMS = [
    Program(
        "saits-impute",
        "python saits_impute.py",
        {
            "fused-keep-memory": Variant(edits=SAITS_FUSED, environment=KEEP_MEMORY),
            "fused": Variant(edits=SAITS_FUSED),
            "keep-memory": Variant(environment=KEEP_MEMORY),
        },
        imports=DYNAMO,
    ),
    Program(
        "realnvp-moons",
        "python realnvp_moons.py",
        {
            "fused": Variant(edits=NVP_FUSED, rules=("unfused_optimizer",)),
            "batch-2048": Variant(edits={"(512)": "(2048)", "range(300)": "range(75)"}, rules=("small_batch",)),
            "fused-draw-once": Variant(edits=NVP_FUSED | NVP_DRAW),
            "fused-draw-once-one-thread": Variant(edits=NVP_FUSED | NVP_DRAW, environment=ONE_THREAD),
            "traced-fused-draw-once-one-thread": Variant(
                edits=NVP_FUSED | NVP_DRAW | NVP_TRACE, environment=ONE_THREAD
            ),
        },
        imports=DYNAMO,
    ),
    Program(
        "mri-patches",
        "python mri_patches.py",
        {
            "workers": Variant(edits=MRI_WORKERS),
            "loader-workers": Variant(
                edits={"batch_size=8": "batch_size=8, num_workers=2, persistent_workers=True"},
                rules=("loader_starvation",),
            ),
            "channels-last": Variant(edits=MRI_LAYOUT),
            "channels-last-keep-memory": Variant(edits=MRI_LAYOUT, environment=KEEP_MEMORY),
            "channels-last-keep-memory-workers": Variant(edits=MRI_LAYOUT | MRI_WORKERS, environment=KEEP_MEMORY),
        },
        imports=DYNAMO,
    ),
    Program(
        "decoder-lm",
        "python decoder_lm.py",
        {
            "bf16": Variant(edits=LM_BF16, rules=("fp32_without_tensor_cores",)),
            "bf16-flash": Variant(edits=LM_BF16 | LM_FLASH, rules=("fp32_without_tensor_cores+attention_by_hand",)),
            "bf16-flash-fused-no-sync": Variant(edits=LM_BF16 | LM_FLASH | LM_REST),
            # A quarter of the updates: quality could change, and the simulator cannot check it.
            "bf16-flash-fused-no-sync-batch-16": Variant(
                edits=LM_BF16 | LM_FLASH | LM_REST | {"batch_size=4": "batch_size=16"}
            ),
        },
        imports=DYNAMO,
        simulated=True,
    ),
    Program(
        "vit-photos",
        "python vit_photos.py",
        {
            "workers": Variant(edits=VIT_WORKERS, rules=("loader_starvation",)),
            "cache-bytes-bf16": Variant(edits=VIT_CACHE | VIT_BF16),
            "cache-bytes-bf16-workers": Variant(edits=VIT_CACHE | VIT_BF16 | VIT_WORKERS),
            "cache-bytes-bf16-keep-memory": Variant(edits=VIT_CACHE | VIT_BF16, environment=KEEP_MEMORY),
        },
        imports=DYNAMO,
        simulated=True,
    ),
]
