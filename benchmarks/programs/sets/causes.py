"""Libraries for causal graphs, attributions, slow modes, photos and proteins."""

from programs.table import DYNAMO, KEEP_MEMORY, Program, Variant

# dagma. float32 ends at a worse loss: 57.2 against 53.9.
FLOAT32 = {"bias=True": "bias=True, dtype=torch.float", "Nonlinear(equations": "Nonlinear(equations, dtype=torch.float"}
# The same sums with the samples last: 20 large products in place of 20,000 tiny ones.
SAMPLES_LAST = {
    "utils.set_random_seed(1)": """def forward(self, x):
    hidden = torch.addmm(self.fc1.bias[:, None], self.fc1.weight, x.T).sigmoid_().view(self.d, self.dims[1], -1)
    local = self.fc2[0]
    return torch.baddbmm(local.bias[:, :, None], local.weight.transpose(1, 2), hidden)[:, 0].T
DagmaMLP.forward = forward
utils.set_random_seed(1)"""
}
FUSED = {
    "torch.manual_seed(1)": """import functools
torch.optim.Adam = functools.partial(torch.optim.Adam, fused=True)
torch.manual_seed(1)"""
}

# inseq. Only the last position's logits are read, so the attributions are the same.
LAST_LOGITS = {
    "result = model.attribute(": """model.model.lm_head.register_forward_pre_hook(lambda _, x: x[0][:, -1:])
result = model.attribute("""
}
# GPT-2's activation as one kernel: the same formula.
ONE_GELU = {
    "import inseq\n": """import inseq
import torch
import transformers.activations
transformers.activations.NewGELUActivation.forward = lambda _, x: torch.nn.functional.gelu(x, approximate="tanh")
"""
}

# mlcolvar. The search for pairs is a Python loop over a tensor of times; both fixes give the same pairs and weights.
NUMPY_TIMES = {"(distances, lag_time=10)": "(distances, t=np.arange(frames), lag_time=10)"}
SLICES = {
    "dataset = create_timelagged_dataset(distances, lag_time=10)": """from mlcolvar.data import DictDataset
ones = torch.ones(frames - 12)
dataset = DictDataset({"data": distances[:-12], "data_lag": distances[10:-2], "weights": ones, "weights_lag": ones})"""
}
# An epoch is one batch, so its order changes only the rounding.
NO_SHUFFLE = {"lengths=[0.8, 0.2]": "lengths=[0.8, 0.2], shuffle=False"}
NO_BAR = {"logger=False": "logger=False, enable_progress_bar=False, enable_model_summary=False"}

# efficientnet. The simulated GPU computes no values, so the quality under bf16 was not checked.
WORKERS = {"shuffle=True": "shuffle=True, num_workers=2, persistent_workers=True, pin_memory=True"}
NO_WAIT = {
    "images.cuda()), labels.cuda()": "images.cuda(non_blocking=True)), labels.cuda(non_blocking=True)",
    "loss.item()": "loss.detach()",
    "total / len(loader)": "float(total) / len(loader)",
}
AS_BYTES = {
    "transforms.ToTensor(),": "transforms.PILToTensor(),",
    "transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),": "",
    "loader = DataLoader(": "photos.loader = {path: photos.loader(path) for path, _ in photos.samples}.get\n"
    "mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).view(2, 3, 1, 1).cuda()\nloader = DataLoader(",
    "images.cuda()": "(images.cuda() / 255 - mean) / std",
}
# Each photo is decoded once and kept on the GPU, where it is cropped anew in each epoch.
ON_GPU = {
    "loader = DataLoader(photos, batch_size=32, shuffle=True)": """from torchvision.io import decode_image
decoded = [decode_image(path, mode="RGB").cuda() for path, _ in photos.samples]
targets = torch.tensor(photos.targets)
mean, std = (255 * torch.tensor(x).view(3, 1, 1).cuda() for x in ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))
def crop(image):
    top, left, height, width = transforms.RandomResizedCrop.get_params(image, (0.08, 1.0), (3 / 4, 4 / 3))
    part = image[None, :, top : top + height, left : left + width].float()
    part = torch.nn.functional.interpolate(part, (224, 224), mode="bilinear", antialias=True)
    return part.flip(3) if torch.rand(1) < 0.5 else part
def collate(chosen):
    return (torch.cat([crop(decoded[i]) for i in chosen]) - mean) / std, targets[chosen].pin_memory()
loader = DataLoader(range(len(decoded)), batch_size=32, shuffle=True, collate_fn=collate)"""
}
SILU = {
    "optimizer = torch": """for block in (model, *model._blocks):
    block._swish = torch.nn.SiLU()
optimizer = torch"""
}
MIXED = {
    "for epoch in": """model.to(memory_format=torch.channels_last)
model.forward = torch.autocast("cuda", torch.bfloat16)(model.forward)
for epoch in"""
}
# The warm-up before the capture adds a few batches of noise to the batch-norm statistics, which then decay.
GRAPH = {
    "for epoch in": """model = torch.cuda.make_graphed_callables(model, (torch.randn(32, 3, 224, 224).cuda(),))
for epoch in"""
}

# esm. Lower precision changes the embeddings slightly; not checked, as the simulated GPU computes no values.
TF32 = {"random.seed(0)": 'torch.set_float32_matmul_precision("high")\nrandom.seed(0)'}
# The rotary tables' positions are exact in fp16 up to 2,048, but their angles are rounded.
HALF = {"esm.ESM2().eval()": "esm.ESM2().eval().half()", ".mean(0)": ".float().mean(0)"}
AUTOCAST = {"with torch.no_grad():": 'with torch.no_grad(), torch.autocast("cuda", torch.float16):'}
# Fused attention and GELU, and a plain look-up in place of the tokenizer: the same formulas.
KERNELS = {
    "embeddings = {}": """def attend(self, query, key_padding_mask=None, **_):
    length, batch, width = query.shape
    q, k, v = (f(query).view(length, batch, self.num_heads, -1).permute(1, 2, 0, 3)
               for f in (self.q_proj, self.k_proj, self.v_proj))
    q, k = rotary(q, k)
    mask = None if key_padding_mask is None else ~key_padding_mask[:, None, None]
    out = torch.nn.functional.scaled_dot_product_attention(q, k, v, mask)
    return self.out_proj(out.permute(2, 0, 1, 3).reshape(length, batch, width)), None
rotary = model.layers[0].self_attn.rot_emb
esm.multihead_attention.MultiheadAttention.forward = attend
esm.modules.gelu = torch.nn.functional.gelu
model.alphabet.tokenize = list
embeddings = {}"""
}
# Larger batches, averaged on the GPU, so that only the means are copied back.
BIG_BATCHES = {
    "(4096,": "(12288,",
    "tokens.cuda()": "tokens.pin_memory().cuda(non_blocking=True)",
    "[33].cpu()": "[33]",
    "torch.save(embeddings,": "torch.save(dict(zip(embeddings, torch.stack(list(embeddings.values())).cpu())),",
}

PROGRAMS = [
    Program(
        "dagma",
        "python causal_graph.py",
        {
            "keep-memory": Variant(environment=KEEP_MEMORY, rules=("page_faults",)),
            # Its solver then takes 6,009 steps in place of 3,450.
            "float32": Variant(edits=FLOAT32, rules=("double_precision",)),
            "fused-keep-memory": Variant(
                edits=FUSED, environment=KEEP_MEMORY, rules=("page_faults+unfused_optimizer",)
            ),
            "samples-last": Variant(edits=SAMPLES_LAST),
            "samples-last-fused-keep-memory": Variant(edits=SAMPLES_LAST | FUSED, environment=KEEP_MEMORY),
        },
        imports=DYNAMO,
    ),
    Program(
        "inseq",
        "python explain_generation.py",
        {
            "keep-memory": Variant(environment=KEEP_MEMORY, rules=("page_faults",)),
            "last-logits": Variant(edits=LAST_LOGITS),
            "last-logits-gelu-keep-memory": Variant(edits=LAST_LOGITS | ONE_GELU, environment=KEEP_MEMORY),
        },
        imports=DYNAMO,
    ),
    Program(
        "mlcolvar",
        "python slow_modes.py",
        {
            "no-shuffle-no-bar": Variant(edits=NO_SHUFFLE | NO_BAR),
            "numpy-times": Variant(edits=NUMPY_TIMES),
            "slices-no-shuffle-no-bar": Variant(edits=SLICES | NO_SHUFFLE | NO_BAR, environment=KEEP_MEMORY),
        },
        imports=DYNAMO,
    ),
    Program(
        "efficientnet",
        "python classify_photos.py",
        {
            "decode-once-bytes-workers": Variant(edits=WORKERS | AS_BYTES, rules=("loader_starvation",)),
            "on-gpu": Variant(edits=ON_GPU | NO_WAIT | SILU),
            "on-gpu-bf16": Variant(edits=ON_GPU | NO_WAIT | SILU | MIXED),
            "on-gpu-graph": Variant(edits=ON_GPU | NO_WAIT | SILU | GRAPH),
        },
        imports=DYNAMO,
        simulated=True,
    ),
    Program(
        "esm",
        "python protein_embeddings.py",
        {
            "tf32": Variant(edits=TF32, rules=("fp32_without_tensor_cores",)),
            "autocast": Variant(edits=AUTOCAST, rules=("fp32_without_tensor_cores",)),
            "half-fused-kernels": Variant(edits=HALF | KERNELS),
            "half-fused-kernels-big-batches": Variant(edits=HALF | KERNELS | BIG_BATCHES),
        },
        simulated=True,
    ),
]
