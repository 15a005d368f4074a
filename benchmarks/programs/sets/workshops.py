"""Libraries for rivers, robots, optics, travel, neurons, wavelets, crops, cells and DNA."""

from profagent._advice.knobs import forcing
from programs.table import DYNAMO, KEEP_MEMORY, ONE_THREAD, Program, Variant, before

# neuralhydrology. The batches are the same without workers.
NO_WORKERS = {'"num_workers": 8': '"num_workers": 0'}
PERSISTENT = before(
    "random = np", forcing("torch.utils.data.DataLoader", "persistent_workers=k.get('num_workers', 0) > 0")
)
# Gradients fade over 365 steps.
FLUSH = before("random = np", "import torch\ntorch.set_flush_denormal(True)")
# Only the last day is scored, so only it needs the dropout and the head. The dropout then draws other numbers.
LAST_DAY = before(
    "settings = {",
    """from neuralhydrology.modelzoo.cudalstm import CudaLSTM
def forward(self, data):
    return self.head(self.dropout(self.lstm(self.embedding_net(data))[0][-1][:, None]))
CudaLSTM.forward = forward""",
)
# A batch's windows are gathered at once. The check of the samples runs too briefly to repay compiling it.
WHOLE_BATCHES = before(
    "start_training(Config",
    """import torch
from neuralhydrology.datasetzoo import basedataset
def windows(self, items):
    (step,), starts = self.frequencies, torch.tensor([int(self.lookup_table[i][1][0]) - 364 for i in items])
    def cut(series):
        return series[:, 0].unfold(0, 365, 1).index_select(0, starts)[..., None]
    dates = np.lib.stride_tricks.sliding_window_view(self._dates["river"][step], 365)[starts.numpy()]
    series = {name: cut(each) for name, each in self._x_d["river"][step].items()}
    return {"x_d": series, "y": cut(self._y["river"][step]), "date": dates}
basedataset.BaseDataset.__getitems__ = windows
basedataset.BaseDataset.collate_fn = staticmethod(lambda batch: batch)
basedataset._validate_samples = basedataset._validate_samples.py_func""",
)

# pypose. A residual depends on two poses, so six backward passes give the whole Jacobian.
BLOCKS = """def blocks():
    with torch.enable_grad():
        ends = [graph.poses.detach()[each].requires_grad_() for each in pairs.T]
        errors = (measured.Inv() @ ends[0].Inv() @ ends[1]).Log().tensor()
        rows = [torch.stack(torch.autograd.grad(each.sum(), ends, retain_graph=True), 1) for each in errors.T]
    return errors.detach(), torch.stack(rows, 2).as_subclass(torch.Tensor)
"""
BY_PAIR = before(
    "scheduler = ",
    BLOCKS
    + """def jacobian(*_, **__):
    dense = torch.zeros(len(pairs), 6, count, 7)
    dense[torch.arange(len(pairs))[:, None], :, pairs] = blocks()[1]
    return ((dense,),)
pp.optim.optimizer.modjac = jacobian""",
)
# The same step on sparse matrices.
SPARSE = before(
    "scheduler = ",
    BLOCKS
    + """from scipy import sparse
from scipy.sparse.linalg import spsolve
@torch.no_grad()
def step(input, target=None, weight=None):
    self, group, (errors, parts) = optimizer, optimizer.param_groups[0], blocks()
    J = sparse.bsr_array((parts.flatten(0, 1).double(), pairs.flatten(), range(0, pairs.numel() + 1, 2)))
    weighted = J.T @ sparse.bsr_array((weight, range(len(pairs)), range(len(pairs) + 1)))
    A, R = (weighted @ J).tocsc(), errors.view(-1, 1)
    diagonal = A.diagonal().clip(group["min"], group["max"])
    self.last = self.loss = errors.square().sum()
    for self.reject_count in range(self.reject + 1):
        diagonal = diagonal * (1 + group["damping"])
        A.setdiag(diagonal)
        D = spsolve(A, -(weighted @ R.numpy()))
        self.update_parameter(group["params"], torch.tensor(D).float())
        self.loss = self.model.loss(input, target)
        strategy.update(group, self.last, self.loss, torch.tensor(J @ D).float()[:, None], torch.ones(1, 1), R)
        if self.loss <= self.last or self.reject_count == self.reject:
            return self.loss
        self.update_parameter(group["params"], -torch.tensor(D).float())
optimizer.step = step""",
)
# All the weights are 1 here.
NO_WEIGHTS = {", weight=information": ""}

# torchoptics. All four hops are 0.2 m long, so they share one impulse response.
ONE_RESPONSE = before(
    "optimizer = ",
    """from torchoptics.propagation import direct_integration_method as direct
respond, kept = direct.calculate_impulse_response, []
def once(*arguments):
    if not kept:
        kept.append(respond(*arguments))
    return kept[0]
direct.calculate_impulse_response = once""",
)
# The response's spectrum and the first hop are computed once, in double precision.
ONE_SPECTRUM = before(
    "for _ in range",
    """from torchoptics.propagation import direct_integration_method as direct
first = beam.propagate_to_z(0.2)
response = direct.calculate_impulse_response(beam, first, *direct.calculate_meshgrid(beam, first), "DIM")
spectrum, arriving = torch.fft.fft2(response, s=(2 * side, 2 * side)), first.data
def measure(*_):
    light = arriving
    for phase in masks.parameters():
        light = light * torch.complex(phase.cos(), phase.sin()).to(light.dtype)
        light = torch.fft.ifft2(torch.fft.fft2(light, s=spectrum.shape) * spectrum)[side - 1 : -1, side - 1 : -1]
    return wanted.copy(data=light)
masks.measure_at_z = measure""",
)
SINGLE = before("    loss = 1", "    spectrum, arriving = spectrum.cfloat(), arriving.cfloat()")

# torch-choice. An epoch is one batch, so its order changes only the rounding.
ONE_BATCH = before(
    "model.fit(",
    """import torch_choice.model._fit_mixin as fitting
fitting.create_data_loader = lambda dataset, **_: [dataset]
ChoiceDataset.x_dict = property(lambda _, kept=survey.x_dict: dict(kept))""",
)
# Full steps with a line search reach the same estimates in a few epochs.
LINE_SEARCH = {
    "num_epochs=500, learning_rate=0.003": 'num_epochs=5, learning_rate=1, optimizer_kwargs={"line_search_fn": "strong_wolfe"}'
}

# tensorly. The first guess comes from the small Gram matrix of each unfolding.
GRAM = {
    "random_state=0)": "random_state=0, svd=gram_svd)",
    "for rank in": """import torch
def gram_svd(matrix, n_eigenvecs, **_):
    values, vectors = torch.linalg.eigh((matrix @ matrix.T).double())
    U, S = vectors.flip(1)[:, :n_eigenvecs].float(), values.flip(0)[:n_eigenvecs].sqrt().float()
    return U, S, U.T @ matrix / S[:, None]
for rank in""",
}
RANDOMIZED = {"random_state=0)": 'random_state=0, svd="randomized_svd")'}
EINSUM = before("random = np", 'tl.tenalg.set_backend("einsum")')
# The same sums without copies of the tensor; the second and third modes share their large product.
SHARED_PRODUCT = before(
    "parts = [",
    """import tensorly.decomposition._nn_cp as solver
kept = {}
def contract(tensor, model, mode):
    (weights, (A, B, C)), flat = model, tensor.flatten(1)
    if mode == 0:
        return ((B.T[:, :, None] * C.T[:, None]).flatten(1).contiguous() @ flat.T).T * weights
    if mode == 1:
        kept["product"] = (A.T.contiguous() @ flat).view(-1, len(B), len(C))
        return (kept["product"] * C.T[:, None]).sum(2).T * weights
    return (kept["product"] * B.T[:, :, None]).sum(1).T * weights
solver.unfolding_dot_khatri_rao = contract""",
)

# kymatio. The transform has no weights and the pictures are not augmented.
SCATTER_ONCE = {
    "model(scattering(pictures))": "model(pictures)",
    "for _ in range": """batches = [(scattering(pictures), labels) for pictures, labels in DataLoader(Digits(), 128)]
loader = DataLoader(torch.utils.data.TensorDataset(*map(torch.cat, zip(*batches))), 128, shuffle=True)
for _ in range""",
}
IN_PROCESS = {", num_workers=4": ""}
# Low-pass filtering, subsampling and cropping are one small matrix. Both filters are applied to complex tensors.
AS_MATRICES = before(
    "model = nn",
    """phi, psi = scattering.load_filters()
def fold(x, k):
    n = x.shape[-1] // k
    return sum(x[..., i * n : i * n + n, j * n : j * n + n] for i in range(k) for j in range(k)) / k**2
def smoother(level):
    low = phi["levels"][level][..., 0]
    pulses = torch.eye(low.numel()).view(-1, *low.shape)
    return torch.fft.ifft2(fold(torch.fft.fft2(pulses) * low, 4 >> level)).real[:, 1:-1, 1:-1].flatten(1)
def bank(scale):
    return torch.stack([each["levels"][0][..., 0] for each in psi if each["j"] == scale]).cfloat()
def modulus(spectra):
    x = torch.fft.ifft2(spectra)
    return (x.real.square() + x.imag.square()).sqrt_()
smooth, smooth_half, fine, coarse, pad = smoother(0), smoother(1), bank(0), bank(1), scattering.pad
def scatter(pictures):
    x = pad(pictures)[..., 0]
    spectrum = torch.fft.fft2(x)
    first = modulus(spectrum * fine)
    spectra = torch.cat([spectrum, torch.fft.fft2(first)], 1)
    halved = modulus(fold(spectra[:, :, None] * coarse, 2)).flatten(1, 2)
    return torch.cat([torch.cat([x, first], 1).flatten(2) @ smooth, halved.flatten(2) @ smooth_half], 1)
def scattering(pictures):
    return torch.cat([scatter(few) for few in pictures.split(8)]).view(-1, 1, 81, 7, 7)""",
)

# torchgeo. The simulated GPU computes no values, so the quality under bf16 was not checked.
WORKERS = {"collate_fn=stack_samples": "collate_fn=stack_samples, num_workers=2, pin_memory=True"}
MIXED = before(
    "optimizer = ",
    """model.to(memory_format=torch.channels_last)
model.forward = torch.autocast("cuda", torch.bfloat16)(model.forward)""",
)
# The scene is read and reprojected once and kept on the GPU. Patches then start at whole pixels.
ON_GPU = {
    "for batch in loader:": """scene = {name: each.cuda() for name, each in land[land.bounds].items() if name in ("image", "mask")}
def patches():
    corners = torch.stack([torch.randint(side - 255, (len(loader.sampler),)) for side in scene["mask"].shape], 1)
    for chosen in corners.split(128):
        cuts = [(..., slice(y, y + 256), slice(x, x + 256)) for y, x in chosen.tolist()]
        yield {name: torch.stack([each[cut] for cut in cuts]) for name, each in scene.items()}
for batch in patches():"""
}

# cellpose. The quality under bf16 was not checked either.
FUSED = before(
    "model = models", "import functools\ntorch.optim.AdamW = functools.partial(torch.optim.AdamW, fused=True)"
)
HALF_NET = before(
    "_, losses, _",
    """model.net.to(memory_format=torch.channels_last)
forward = torch.autocast("cuda", torch.bfloat16, cache_enabled=False)(model.net.forward)
model.net.forward = lambda x: (forward(x)[0].float(),)""",
)
# The same recipe in a loop of its own, which turns, flips and zooms on the GPU and does not wait for the loss.
OWN_LOOP = before(
    "torch.manual_seed(0)",
    """from cellpose import utils
from torch.nn import functional as F
def fit(net, pictures, flows, channels, n_epochs, model_name, graph=False):
    pictures = train._reshape_norm(pictures, channels=channels, normalize_params=models.normalize_default)
    data = torch.tensor(np.concatenate([pictures, np.array(flows)[:, 1:]], 1), dtype=torch.float32).cuda()
    sizes = torch.tensor([utils.diameters(each[0])[0] / 30 for each in flows], dtype=torch.float32).cuda()
    rate, chosen = torch.zeros(()).cuda(), torch.arange(8).cuda()
    optimizer = torch.optim.AdamW(net.parameters(), weight_decay=1e-5, fused=True, capturable=True)
    optimizer.param_groups[0]["lr"] = rate
    def step():
        turn, zoom, flip, *shift = torch.rand(5, 8, device="cuda")
        cos, sin, flip = (2 * torch.pi * turn).cos(), (2 * torch.pi * turn).sin(), (flip - 0.5).sign()
        part = 224 / 256 * sizes[chosen] / (0.75 + 0.5 * zoom)
        rotation = torch.stack([flip * cos, flip * sin, -sin, cos], 1).view(8, 2, 2)
        shift = (2 * torch.stack(shift, 1) - 1) * (1 - part).clamp(min=0)[:, None]
        grid = F.affine_grid(torch.cat([rotation * part[:, None, None], shift[..., None]], 2), (8, 1, 224, 224), False)
        batch = F.grid_sample(data[chosen], grid, align_corners=False)
        wanted = 5 * torch.einsum("nij,nihw->njhw", rotation.flip(1, 2), batch[:, 3:])
        y = net(batch[:, :2])[0]
        loss = F.mse_loss(y[:, :2], wanted) / 2 + F.binary_cross_entropy_with_logits(y[:, 2], batch[:, 2].round())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.detach()
    if graph:
        step()
        with torch.cuda.graph(captured := torch.cuda.CUDAGraph()):
            loss = step()
        def step():
            captured.replay()
            return loss.clone()
    losses = []
    for epoch in range(n_epochs):
        rate.fill_(0.005 * min(epoch / 9, 1))
        for numbers in torch.randperm(len(data), device="cuda").split(8):
            chosen.copy_(numbers)
            losses.append(step())
    net.save_model(model_name)
    return model_name, torch.stack(losses).view(n_epochs, -1).mean(1).cpu(), None
train.train_seg = fit""",
)
# The step before the capture has a learning rate of zero, as the first epoch has.
GRAPH = {'model_name="cells"': 'model_name="cells", graph=True'}

# tangermeme. Numba compiles the shuffles on their first use after the installation and keeps them on disk.
SHUFFLES = """from tangermeme import ersatz, utils
for jobs in 1, 2:
    for packed in False, True:
        ersatz.dinucleotide_shuffle(utils.random_one_hot((2, 4, 2000)), n_jobs=jobs, return_packed=packed)
"""
BIG_BATCHES = {"target=0": "target=0, batch_size=640"}
# The shuffles are drawn beforehand on two threads: other draws from the same distribution.
SHUFFLE_FIRST = {
    "attributions = ": """from tangermeme.ersatz import dinucleotide_shuffle
shuffled = dinucleotide_shuffle(sequences, random_state=0, return_packed=True, n_jobs=2)
attributions = """,
    "sequences, target=": "sequences, references=shuffled, target=",
}
# The library's rules in a loop that averages on the GPU, so that only the means come back. It checks no convergence.
MEAN_ON_GPU = {
    "attributions = deep_lift_shap(model, sequences, target=0, random_state=0)": """import tangermeme.deep_lift_shap as lift
from tangermeme.ersatz import dinucleotide_shuffle
means, device = [], torch.device("cuda")
with lift._attributing(model, device, lift._build_nonlinear_ops(None)):
    for number, few in enumerate(sequences.split(50)):
        shuffled = dinucleotide_shuffle(few, random_state=50 * number, return_packed=True, n_jobs=2)
        shuffled, few = shuffled.to_one_hot(dtype=torch.float32, device=device).flatten(0, 1), few.to(device)
        x = few.repeat_interleave(20, 0).requires_grad_()
        model.apply(lift._reset_caches)
        (slopes,) = torch.autograd.grad(model(torch.cat([x, shuffled]))[:, 0].sum(), x)
        means.append((slopes - (slopes * shuffled).sum(1, keepdim=True)).unflatten(0, (-1, 20)).mean(1) * few)
attributions = torch.cat(means).cpu()"""
}

PROGRAMS = [
    Program(
        "neuralhydrology",
        "python rainfall_runoff.py",
        {
            "no-workers": Variant(edits=NO_WORKERS),
            "keep-memory": Variant(environment=KEEP_MEMORY),
            "persistent": Variant(edits=PERSISTENT, rules=("worker_restarts",)),
            "persistent-keep-memory": Variant(edits=PERSISTENT, environment=KEEP_MEMORY, rules=("page_faults",)),
            "flush-denormals": Variant(edits=FLUSH),
            "whole-batches-last-day": Variant(edits=NO_WORKERS | WHOLE_BATCHES | LAST_DAY),
            "one-thread": Variant(environment=ONE_THREAD),
            "whole-batches-last-day-flush-keep-memory": Variant(
                edits=NO_WORKERS | WHOLE_BATCHES | LAST_DAY | FLUSH, environment=KEEP_MEMORY
            ),
        },
        imports=DYNAMO,
    ),
    Program(
        "pypose",
        "python pose_graph.py",
        {
            "keep-memory": Variant(environment=KEEP_MEMORY, rules=("page_faults",)),
            "no-weights": Variant(edits=NO_WEIGHTS),
            "jacobian-by-pair": Variant(edits=BY_PAIR),
            "sparse": Variant(edits=SPARSE),
        },
        imports=DYNAMO,
    ),
    Program(
        "torchoptics",
        "python beam_shaping.py",
        {
            "keep-memory": Variant(environment=KEEP_MEMORY),
            "one-thread": Variant(environment=ONE_THREAD),
            "float32": Variant(
                edits=before("side, waist =", "torchoptics.set_default_dtype(torch.float32)"),
                rules=("double_precision",),
            ),
            "one-response": Variant(edits=ONE_RESPONSE),
            "one-spectrum": Variant(edits=ONE_SPECTRUM),
            "one-spectrum-single-keep-memory": Variant(edits=ONE_SPECTRUM | SINGLE, environment=KEEP_MEMORY),
        },
        imports=DYNAMO,
    ),
    Program(
        "torch-choice",
        "python travel_modes.py",
        {
            "one-thread": Variant(environment=ONE_THREAD),
            "keep-memory": Variant(environment=KEEP_MEMORY),
            "one-batch": Variant(edits=ONE_BATCH),
            "line-search": Variant(edits=LINE_SEARCH),
            "line-search-one-batch": Variant(edits=LINE_SEARCH | ONE_BATCH),
        },
        imports=DYNAMO,
    ),
    Program(
        "tensorly",
        "python trial_factors.py",
        {
            "keep-memory": Variant(environment=KEEP_MEMORY),
            "randomized-svd": Variant(edits=RANDOMIZED),
            "einsum": Variant(edits=EINSUM),
            "shared-product": Variant(edits=SHARED_PRODUCT),
            "shared-product-gram-keep-memory": Variant(edits=SHARED_PRODUCT | GRAM, environment=KEEP_MEMORY),
        },
        imports="import torch",
    ),
    Program(
        "kymatio",
        "python scattering_digits.py",
        {
            "no-workers": Variant(edits=IN_PROCESS),
            "keep-memory": Variant(environment=KEEP_MEMORY),
            "persistent": Variant(
                edits={"workers=4": "workers=4, persistent_workers=True"}, rules=("worker_restarts",)
            ),
            "matrices": Variant(edits=AS_MATRICES),
            "scatter-once": Variant(edits=SCATTER_ONCE),
            "scatter-once-matrices-keep-memory": Variant(edits=SCATTER_ONCE | AS_MATRICES, environment=KEEP_MEMORY),
        },
        imports=DYNAMO,
    ),
    Program(
        "torchgeo",
        "python crop_maps.py",
        {
            "workers": Variant(edits=WORKERS, rules=("loader_starvation",)),
            "keep-memory": Variant(environment=KEEP_MEMORY),
            "bf16": Variant(edits=MIXED),
            "on-gpu": Variant(edits=ON_GPU),
            "on-gpu-bf16": Variant(edits=ON_GPU | MIXED),
        },
        imports=DYNAMO,
        simulated=True,
    ),
    Program(
        "cellpose",
        "python cell_outlines.py",
        {
            "fused": Variant(edits=FUSED),
            "batch-32": Variant(edits={"n_epochs=100": "n_epochs=100, batch_size=32"}, rules=("small_batch",)),
            "keep-memory": Variant(environment=KEEP_MEMORY),
            "bf16": Variant(edits=HALF_NET),
            "augment-on-gpu": Variant(edits=OWN_LOOP),
            "augment-on-gpu-graph": Variant(edits=OWN_LOOP | GRAPH),
            "augment-on-gpu-graph-bf16": Variant(edits=OWN_LOOP | GRAPH | HALF_NET),
        },
        imports=DYNAMO,
        simulated=True,
    ),
    Program(
        "tangermeme",
        "python dna_attributions.py",
        {
            "big-batches": Variant(edits=BIG_BATCHES),
            "keep-memory": Variant(environment=KEEP_MEMORY),
            "shuffle-first-big-batches": Variant(edits=SHUFFLE_FIRST | BIG_BATCHES, environment=KEEP_MEMORY),
            "mean-on-gpu": Variant(edits=MEAN_ON_GPU, environment=KEEP_MEMORY),
        },
        imports=SHUFFLES,
        simulated=True,
    ),
]
