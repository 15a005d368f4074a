"""Libraries for seismic waves, topics, point clouds, voices and continual learning."""

from programs.table import DYNAMO, KEEP_MEMORY, ONE_THREAD, Program, Variant

SEED = "torch.manual_seed(0)\n"


def first(code):
    return {SEED: SEED + code}


# Both are approximations. Last loss 0.1472 -> 0.1462, velocity error 74.94 -> 74.91; only two steps were checked.
SAMPLED = {"pml_freq=frequency,": "pml_freq=frequency, model_gradient_sampling_interval=4,"}
THIN_BORDER = {"receiver_locations=receiver_at,": "receiver_locations=receiver_at, pml_width=10,"}

FLUSH = {"np.random.seed(0)": "np.random.seed(0); torch.set_flush_denormal(True)"}
# The library's iterations and stopping rule, as matrix-vector products instead of logsumexp over the matrix.
# Same purity (0.977). It gives up the log domain's protection from underflow, which a large alpha would need.
MATVEC = first("""
from fastopic._ETP import ETP, pairwise_euclidean_distance
def transport(self, x, y):
    cost = pairwise_euclidean_distance(x, y)
    a, b = 1 / len(x), self.b_dist.softmax(0)[:, 0]
    kernel = (-self.sinkhorn_alpha * cost).exp()
    u = torch.ones(len(x))
    for count in range(self.OT_max_iter):
        v = b / (u @ kernel)
        u = a / (kernel @ v)
        if count % 50 == 0 and (v * (u @ kernel) - b).abs().sum() <= self.stop_thr:
            break
    plan = u[:, None] * kernel * v
    return (plan * cost).sum(), plan
ETP.forward = transport
""")

# The same soft minimum, in blocks of rows that stay in the cache, with exponents kept clear of underflow.
# The last loss and distance agree to five digits.
BLOCKS = first("""
from geomloss._legacy import sinkhorn_samples
def softmin(eps, cost, h):
    h = h.view(len(cost), 1, -1)
    parts = []
    for rows in cost.split(64, dim=1):
        z = torch.add(h, rows, alpha=-1 / eps)
        top = z.detach().amax(2, keepdim=True)
        parts.append(z.sub_(top).clamp_(min=-50).exp_().sum(2).log() + top[..., 0])
    return -eps * torch.cat(parts, 1)
sinkhorn_samples.softmin_tensorized = softmin
""")

# Quality under bf16 is not checked: the simulated GPU computes no values.
BF16 = {"max_epochs=1": "max_epochs=1, precision='bf16-mixed'"}
# Global layer norm is group norm with one group.
GROUP_NORM = first("""
from asteroid.masknn.norms import GlobLN
GlobLN.forward = lambda self, x: torch.nn.functional.group_norm(x, 1, self.gamma, self.beta, 1e-8)
""")
FUSED = {"lr=1e-3": "lr=1e-3, fused=True"}

EVAL_BATCH = {"eval_mb_size=32": "eval_mb_size=512"}
# Fewer steps and more repeats of the replay memory: accuracy could change, and is not checked.
TRAIN_BATCH = {"train_mb_size=32": "train_mb_size=128"}
WORKERS = {
    "train(experience)": "train(experience, num_workers=2)",
    "eval(benchmark.test_stream)": "eval(benchmark.test_stream, num_workers=2)",
}
BYTES = {
    "transforms.ToTensor(), transforms.Normalize((0.49, 0.48, 0.45), (0.20, 0.20, 0.20))": "transforms.PILToTensor()",
    "strategy = Replay(": "mean = torch.tensor((0.49, 0.48, 0.45), device=device).view(3, 1, 1)\n"
    "model.register_forward_pre_hook(lambda _, inputs: (inputs[0] / 255 - mean) / 0.2)\nstrategy = Replay(",
}
# The same augmentation, per sample, on arrays: no PIL, and the normalisation in one step.
ARRAYS = {
    "Image.fromarray(self.data[index])": "self.data[index]",
    "benchmark = nc_benchmark(": """
import random
mean = np.array((0.49, 0.48, 0.45), np.float32).reshape(3, 1, 1) * 255
def normalised(image):
    return torch.from_numpy((image.transpose(2, 0, 1).astype(np.float32, order="C") - mean) / 51)
def augmented(image):
    padded = np.zeros((40, 40, 3), np.uint8)
    padded[4:36, 4:36] = image
    top, left = random.randrange(9), random.randrange(9)
    return normalised(padded[top:top + 32, left:left + 32][:, ::random.choice((1, -1))])
benchmark = nc_benchmark(""",
    "transforms.Compose(augment + plain)": "augmented",
    "transforms.Compose(plain)": "normalised",
}

PROGRAMS = [
    Program(
        "deepwave",
        "python seismic_inversion.py",
        {
            "keep-memory": Variant(environment=KEEP_MEMORY),
            "sampled-gradient": Variant(edits=SAMPLED),
            "sampled-thin-border": Variant(edits=SAMPLED | THIN_BORDER),
            "sampled-thin-keep-memory": Variant(edits=SAMPLED | THIN_BORDER, environment=KEEP_MEMORY),
        },
        imports=DYNAMO,
    ),
    Program(
        "fastopic",
        "python topic_model.py",
        {
            "one-thread": Variant(environment=ONE_THREAD),
            "flush": Variant(edits=FLUSH),
            "matvec": Variant(edits=MATVEC),
            "matvec-flush-keep-memory": Variant(edits=MATVEC | FLUSH, environment=KEEP_MEMORY),
        },
        imports=DYNAMO,
    ),
    Program(
        "geomloss",
        "python shape_flow.py",
        {
            "keep-memory": Variant(environment=KEEP_MEMORY, rules=("page_faults",)),
            "flush-keep-memory": Variant(edits=first("torch.set_flush_denormal(True)\n"), environment=KEEP_MEMORY),
            "blocks-keep-memory": Variant(edits=BLOCKS, environment=KEEP_MEMORY),
        },
    ),
    Program(
        "asteroid",
        "python separate_speakers.py",
        {
            "bf16": Variant(edits=BF16),
            "group-norm-fused": Variant(edits=GROUP_NORM | FUSED, rules=("norm_by_hand",)),
            "group-norm-fused-bf16": Variant(edits=GROUP_NORM | FUSED | BF16),
        },
        imports=DYNAMO,
        simulated=True,
    ),
    Program(
        "avalanche",
        "python continual_learning.py",
        {
            "workers": Variant(edits=WORKERS, rules=("loader_starvation",)),
            "bytes-workers": Variant(edits=WORKERS | BYTES, rules=("loader_starvation",)),
            "arrays-eval-512": Variant(edits=ARRAYS | EVAL_BATCH),
            "batch-128-eval-512": Variant(edits=TRAIN_BATCH | EVAL_BATCH, rules=("small_batch+pauses",)),
        },
        imports=DYNAMO,
        simulated=True,
    ),
]
