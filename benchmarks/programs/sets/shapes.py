"""Libraries for molecules, uncertainty, alignment and state spaces."""

from programs.table import DYNAMO, KEEP_MEMORY, ONE_THREAD, Program, Variant

# The same pairs in batches of the same size, fetched with one index a batch instead of one a frame.
WHOLE_BATCHES = {
    "train_loader = DataLoader(train, batch_size=10000, shuffle=True)": """def batches(part, size, shuffle):
    def fetch(rows):
        return [torch.from_numpy(side) for side in pairs[np.array(rows)]]

    return DataLoader(part.indices, batch_size=size, shuffle=shuffle, collate_fn=fetch)


train_loader = batches(train, 10000, True)""",
    "DataLoader(validation, batch_size=len(validation), shuffle=False)": "list(batches(validation, held, False))",
}

BATCH_SAMPLER = {
    "import DataLoader,": "import BatchSampler, DataLoader, RandomSampler,",
    "batch_size=10000, shuffle=True": "batch_size=None, sampler=BatchSampler(RandomSampler(train), 10000, False)",
}

# Only the last layer is Bayesian, so the features are the same at each of the 100 grid points.
FEATURES_ONCE = {
    'posterior = Laplace(model, "classification")': """@torch.no_grad()
def features(loader):
    parts = [(model[:-1](images), labels) for images, labels in loader]
    return DataLoader(TensorDataset(*map(torch.cat, zip(*parts))), batch_size=128)


train_loader, val_loader, test_loader = map(features, (train_loader, val_loader, test_loader))
posterior = Laplace(nn.Sequential(nn.Flatten(), model[-1]), "classification")""",
}
# Probit needs only the variances: take them from the Kronecker factors, without Jacobians. The NLL is the same.
NO_JACOBIANS = {
    "posterior.fit(train_loader)": """posterior.fit(train_loader)


@torch.no_grad()
def variances(inputs, joint=False):
    mean, phi = posterior.model.forward_with_features(inputs)
    (u, v), (w,) = posterior.H.eigenvectors
    (a, b), (c,) = posterior.H.eigenvalues
    prior = posterior.prior_precision
    weights = (phi @ v).square() @ (1 / (b.outer(a) + prior)) @ u.square().T
    return mean, torch.diag_embed(weights + w.square() @ (1 / (c + prior)))


posterior._glm_predictive_distribution = variances""",
}
CHANNELS_LAST = {  # Laplace flattens the weights with view(), so the layout goes back after training.
    "optimizer = torch": "model.to(memory_format=torch.channels_last)\noptimizer = torch",
    "model.eval()": "model.eval().to(memory_format=torch.contiguous_format)",
}

# The pairs are independent, and each gets the same steps as before.
TWO_PROCESSES = {
    "import kornia\n": "import multiprocessing\n\nimport kornia\n",
    "errors = list(map(align, paths, moves))": """with multiprocessing.get_context("fork").Pool(2) as pool:
    errors = pool.starmap(align, zip(paths, moves), chunksize=1)""",
}
# The same loss: the mask needs one channel and no gradient, and a weighted sum replaces masked_select.
CHEAP_MASK = {
    "def align(": """class Registrator(ImageRegistrator):
    def get_single_level_loss(self, source, target, transform):
        warper = self.warper(*target.shape[-2:])
        with torch.no_grad():
            inside = (warper(torch.ones_like(source[:, :1]), transform) > 0.9).float()
        return ((warper(source, transform) - target).abs() * inside).sum() / (inside.sum() * source.shape[1])


def align(""",
    'ImageRegistrator("similarity")': 'Registrator("similarity")',
}

FUSED = {"lr=1e-3)": "lr=1e-3, fused=True)"}
TF32 = {"torch.manual_seed(0)": 'torch.manual_seed(0)\ntorch.set_float32_matmul_precision("high")'}
# Rounding changes; the simulated GPU computes no values, so the loss was not checked.
BF16 = {"        loss = nn.": '        with torch.autocast("cuda", torch.bfloat16):\n            loss = nn.'}
NO_WAIT = {"total += loss.item()": "total += loss.detach()", "total / len(loader)": "total.item() / len(loader)"}
# The same steps, replayed from a CUDA graph after three ordinary ones.
GRAPH = {
    "lr=1e-3)": """lr=1e-3, fused=True, capturable=True)
inputs = residues[:1].cuda(), positions[:1].cuda()
graph, side, steps = torch.cuda.CUDAGraph(), torch.cuda.Stream(), 0
side.wait_stream(torch.cuda.current_stream())
torch.cuda.set_stream(side)


def step(tokens, clean):
    _, denoised = net(tokens, clean + torch.randn_like(clean), mask=torch.ones_like(tokens, dtype=torch.bool))
    loss = torch.nn.functional.mse_loss(denoised, clean)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.detach()
""",
    """        tokens, clean = tokens.cuda(), clean.cuda()
        mask = torch.ones_like(tokens, dtype=torch.bool)
        _, denoised = net(tokens, clean + torch.randn_like(clean), mask=mask)
        loss = torch.nn.functional.mse_loss(denoised, clean)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
""": """        inputs[0].copy_(tokens)
        inputs[1].copy_(clean)
        if steps == 3:
            with torch.cuda.graph(graph):
                loss = step(*inputs)
        if steps < 3:
            loss = step(*inputs)
        else:
            graph.replay()
        steps += 1
""",
}
# Fewer steps. On the CPU, with chains of 64, the last epoch's loss was 0.753 against 0.732 (1.0 untrained).
BATCH_8 = {"batch_size=1": "batch_size=8", "lr=1e-3)": "lr=3e-3)"}
GRAPH_OF_8 = BATCH_8 | {old: new.replace("[:1]", "[:8]").replace("1e-3", "3e-3") for old, new in GRAPH.items()}

PROGRAMS = [
    Program(
        "deeptime",
        "python vampnet_states.py",
        {
            "workers": Variant(edits={"shuffle=True)": "shuffle=True, num_workers=2, persistent_workers=True)"}),
            "batch-sampler": Variant(edits=BATCH_SAMPLER, rules=("loader_starvation",)),
            "whole-batches": Variant(edits=WHOLE_BATCHES),
            "whole-batches-keep-memory": Variant(edits=WHOLE_BATCHES, environment=KEEP_MEMORY),
        },
        imports=DYNAMO,
    ),
    Program(
        "laplace",
        "python laplace_posthoc.py",
        {
            "channels-last-keep-memory": Variant(edits=CHANNELS_LAST, environment=KEEP_MEMORY),
            "channels-last": Variant(edits=CHANNELS_LAST, rules=("channels_first",)),
            "features-once": Variant(edits=FEATURES_ONCE),
            "all": Variant(edits=FEATURES_ONCE | NO_JACOBIANS | CHANNELS_LAST, environment=KEEP_MEMORY),
        },
        imports=DYNAMO,
    ),
    Program(
        "kornia-register",
        "python register_photos.py",
        {
            "one-thread": Variant(environment=ONE_THREAD, rules=("spinning_threads",)),
            "two-processes": Variant(edits=TWO_PROCESSES, environment=ONE_THREAD | KEEP_MEMORY),
            "cheap-mask": Variant(edits=CHEAP_MASK),
            "all": Variant(edits=TWO_PROCESSES | CHEAP_MASK, environment=ONE_THREAD | KEEP_MEMORY),
        },
        imports=DYNAMO,
    ),
    Program(
        "egnn",
        "python egnn_denoise.py",
        {
            "fused-no-wait": Variant(edits=FUSED | NO_WAIT),
            "batch-8": Variant(edits=BATCH_8),
            "batch-32": Variant(edits={"batch_size=1": "batch_size=32"}, rules=("one_at_a_time",)),
            "cuda-graph": Variant(edits=GRAPH),
            "batch-8-cuda-graph": Variant(edits=GRAPH_OF_8),
        },
        imports=DYNAMO,
        simulated=True,
    ),
    Program(
        "mambapy",
        "python mamba_tokens.py",
        {
            "tf32": Variant(edits=TF32),
            "bf16": Variant(edits=BF16),
            "bf16-fused": Variant(edits=BF16 | FUSED | TF32),
        },
        imports=DYNAMO,
        simulated=True,
    ),
]
