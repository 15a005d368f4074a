"""Libraries for spikes, tours, genomes, captions and video."""

from programs.table import DYNAMO, KEEP_MEMORY, Program, Variant

# The first convolution and pooling see the same picture at every tick: compute them once.
# Only rounding changes: final loss 0.72-0.73 and test accuracy 0.53-0.55 in every variant.
HOIST = {
    "    return torch.stack([net(images)[0] for _ in range(ticks)])": "    current, rest = net[:2](images), net[2:]\n    return torch.stack([rest(current)[0] for _ in range(ticks)])"
}
CONVERT_ONCE = {
    "train = DataLoader(datasets": "train = DataLoader(list(datasets",
    "True, transform=prepare)": "True, transform=prepare))",
}
SPIKING_LAST = {"def simulate(": "net.to(memory_format=torch.channels_last)\n\n\ndef simulate("}

# RL4COTrainer sets the float32 matmul precision to "medium", which sends CPU attention down a slow path.
# Training and validation rewards agree to three decimals.
HIGHEST = {'precision="32-true"': 'precision="32-true", matmul_precision="highest"'}
PLAIN_ATTENTION = {"num_encoder_layers=6": 'num_encoder_layers=6, sdpa_fn_decoder="simple"'}

# Expected transition counts by a matrix product, not a (regions, bins, states, states) tensor. Overrides a method.
# Rounding changes: the log-likelihood a bin is -11.8560, against -11.8563.
PRODUCT = {
    "model = DenseHMM(": """class ProductHMM(DenseHMM):
    def forward_backward(self, X=None, emissions=None, priors=None):
        emissions = self._emission_matrix(X, priors=priors) if emissions is None else emissions
        f, b = self.forward(emissions=emissions), self.backward(emissions=emissions)
        before, after, edges = f[:, :-1].softmax(2), (b + emissions)[:, 1:].softmax(2), self.edges.exp()
        before = before / ((before @ edges) * after).sum(2, keepdim=True)
        starts, ends = self.starts + emissions[:, 0] + b[:, 0], self.ends + f[:, -1]
        return before.mT @ after * edges, (f + b).log_softmax(2), starts.softmax(1), ends.softmax(1), ends.logsumexp(1)


model = ProductHMM("""
}
UNCHECKED = {"Normal()": "Normal(check_data=False)", "random_state=0": "random_state=0, check_data=False"}

CLIP_LAST = {
    'main(["--train-data"': "import open_clip_train.main as command, torch\n"
    "create = command.create_model_and_transforms\n"
    "def create_last(*args, **kwargs):\n"
    "    model, *rest = create(*args, **kwargs)\n"
    "    return model.to(memory_format=torch.channels_last), *rest\n"
    "command.create_model_and_transforms = create_last\n"
    'main(["--train-data"'
}
# The workers hand over bytes, and the GPU scales and normalizes them: the same arithmetic.
CLIP_BYTES = {
    'main(["--train-data"': "import open_clip_train.main as command, torch, torchvision\n"
    "create = command.create_model_and_transforms\n"
    "def create_bytes(*args, **kwargs):\n"
    "    model, train, val = create(*args, **kwargs)\n"
    "    normalize = train.transforms[-1]\n"
    "    mean, std = (torch.tensor(each).view(3, 1, 1).cuda() for each in (normalize.mean, normalize.std))\n"
    "    train.transforms[-2:] = [torchvision.transforms.PILToTensor()]\n"
    "    model.visual.register_forward_pre_hook(lambda _, inputs: (inputs[0] / 255 - mean) / std)\n"
    "    return model.to(memory_format=torch.channels_last), train, val\n"
    "command.create_model_and_transforms = create_bytes\n"
    'main(["--train-data"'
}

LOOP = """for start in starts:
    batch = preprocess(video[start : start + FRAMES]).unsqueeze(0).cuda()
    scores = model(batch).squeeze(0).softmax(0)
    best = scores.argmax().item()
    found.append((best, scores.max().item()))
"""
# float16 could change a near tie between classes; that cannot be checked on the simulator.
BATCHED = """tops = []
with torch.inference_mode(), torch.autocast("cuda", dtype=torch.float16, enabled=%s):
    for first in range(0, CLIPS, 16):
        clips = torch.stack([video[start : start + FRAMES].cuda() for start in starts[first : first + 16]])
        tops.append(model(preprocess(clips)).float().softmax(1).max(1))
for top in tops:
    found += zip(top.indices.tolist(), top.values.tolist())
"""
# The preset's own steps, written out: its check that std is not zero reads a value, which the simulator does not have.
# Checked on the CPU: the output equals the preset's exactly.
ON_GPU = {
    "preprocess = weights.transforms()": """from torchvision.transforms import functional as F
preset = weights.transforms()
mean, std = (torch.tensor(each).view(3, 1, 1).cuda() for each in (preset.mean, preset.std))
def preprocess(clips):
    frames = F.center_crop(F.resize(clips.flatten(0, -4), preset.resize_size, antialias=False), preset.crop_size)
    return ((frames / 255 - mean) / std).unflatten(0, clips.shape[:-3]).transpose(-4, -3)"""
}
GPU_TRANSFORMS = ON_GPU | {"FRAMES]).unsqueeze(0).cuda()": "FRAMES].cuda()).unsqueeze(0)"}
CLIP_WORKERS = {
    "for start in starts:": "def clip(rows):\n    return preprocess(video[rows[0] : rows[0] + FRAMES]).unsqueeze(0)\n"
    "for batch in torch.utils.data.DataLoader(starts, num_workers=2, collate_fn=clip):",
    "batch = preprocess(video[start : start + FRAMES]).unsqueeze(0).cuda()": "batch = batch.cuda()",
}
VIDEO_LAST = {"cuda().eval()": "cuda().eval().to(memory_format=torch.channels_last_3d)"}

PROGRAMS = [
    Program(
        "spiking-digits",
        "python spiking_digits.py",
        {
            "channels-last": Variant(edits=SPIKING_LAST, rules=("channels_first",)),
            "convert-once": Variant(edits=CONVERT_ONCE, rules=("loader_starvation",)),
            "hoist": Variant(edits=HOIST, rules=("repeated_work",)),
            "hoist-channels-last-keep-memory": Variant(edits=HOIST | SPIKING_LAST, environment=KEEP_MEMORY),
        },
        imports=DYNAMO,
    ),
    Program(
        "pomo-tours",
        "python pomo_tours.py",
        {
            "highest-precision": Variant(edits=HIGHEST, rules=("emulated_precision",)),
            "highest-keep-memory": Variant(edits=HIGHEST, environment=KEEP_MEMORY),
            "highest-plain-attention": Variant(edits=HIGHEST | PLAIN_ATTENTION, environment=KEEP_MEMORY),
        },
        imports=DYNAMO,
    ),
    Program(
        "genome-states",
        "python genome_states.py",
        {
            "keep-memory": Variant(environment=KEEP_MEMORY, rules=("page_faults",)),
            "unchecked-keep-memory": Variant(edits=UNCHECKED, environment=KEEP_MEMORY),
            "product-unchecked-keep-memory": Variant(edits=PRODUCT | UNCHECKED, environment=KEEP_MEMORY),
        },
    ),
    Program(
        "clip-pretrain",
        "python clip_pretrain.py",
        {
            "workers-2": Variant(flags="--workers 2", rules=("too_few_cpus",)),
            "channels-last": Variant(edits=CLIP_LAST, rules=("slow_fallback",)),
            "batch-256": Variant(flags="--batch-size 256", rules=("small_batch",)),
            "fused-channels-last": Variant(edits=CLIP_LAST, flags="--opt-kwargs fused=True"),
            "bytes-workers-2-fused": Variant(edits=CLIP_BYTES, flags="--workers 2 --opt-kwargs fused=True"),
        },
        imports=DYNAMO,
        simulated=True,
    ),
    Program(
        "video-actions",
        "python video_actions.py",
        {
            "gpu-transforms": Variant(edits=GPU_TRANSFORMS, rules=("host_code",)),
            "workers": Variant(edits=CLIP_WORKERS, rules=("host_code",)),
            "batched": Variant(
                edits={LOOP: BATCHED % False} | ON_GPU, rules=("host_code+small_batch", "host_code+one_at_a_time")
            ),
            "batched-half-channels-last": Variant(edits={LOOP: BATCHED % True} | ON_GPU | VIDEO_LAST),
        },
        simulated=True,
    ),
]
