"""Libraries for topics, graphs, control, rankings, sampling, embeddings, generated photos, series and features."""

from programs.table import DYNAMO, FUSED_ADAM, KEEP_MEMORY, ONE_THREAD, Program, Variant, before

# The zero-shot pipeline. Sorting by length saves padding, and changes only the order of the answers.
HALF_BART = {'-mnli"': '-mnli", dtype="bfloat16"'}
BATCHED = {"labels=topics": "labels=topics, batch_size=12"}
BY_LENGTH = before("topics = ", "sentences.sort(key=len)")

# GIN. The order of the graphs does not matter to the accuracy, so those batches can be kept.
FUSED_GIN = {"lr=0.01": "lr=0.01, fused=True"}
KEPT_BATCHES = before("@torch.no_grad()", "import functools\nkept = functools.cache(list)") | {
    "for batch in loader)": "for batch in kept(loader))"
}
PLAIN_BATCHES = before(
    "model = ",
    """def joined(items):
    xs, edges, ys = zip(*items)
    sizes, counts = torch.tensor([x.shape[0] for x in xs]), torch.tensor([each.shape[1] for each in edges])
    edges = torch.cat(edges, 1) + (sizes.cumsum(0) - sizes).repeat_interleave(counts)
    return Data(torch.cat(xs), edges, y=torch.cat(ys), batch=torch.repeat_interleave(sizes))
def plain(loader, shuffle):
    items = [(each.x, each.edge_index, each.y) for each in loader.dataset]
    return torch.utils.data.DataLoader(items, 128, shuffle, collate_fn=joined)
training, testing = plain(training, True), plain(testing, False)""",
)

# Tianshou. Its few Numba functions take longer to compile than they save in a run of this length.
NO_NUMBA = {"NUMBA_DISABLE_JIT": "1"}
FUSED_DQN = before("adam = ", FUSED_ADAM + "from tianshou.algorithm import optim\noptim.Adam = torch.optim.Adam")
QUIET_DQN = {"batch_size=64": "batch_size=64, show_progress=False"}

# RecBole. Rows are picked without a detour through lists, and seen films are looked up in a table. The draws stay.
WIDE_SCORING = {'"epochs"': '"eval_batch_size": 2**21, "epochs"'}
FUSED_BPR = before("config = ", FUSED_ADAM)
LEAN_ROWS = before(
    "trainer = ",
    """import torch
from recbole.data.interaction import Interaction
pick = Interaction.__getitem__
def rows(self, index):
    if not isinstance(index, np.ndarray | torch.Tensor):
        return pick(self, index)
    return Interaction({name: column[torch.as_tensor(index)] for name, column in self.interaction.items()})
sampler = training._sampler
seen = np.zeros((sampler.user_num, sampler.item_num), bool)
for user, films in enumerate(sampler.used_ids):
    seen[user, list(films)] = True
def unseen(users, count):
    users = np.tile(np.asarray(users), count)
    films, left = np.zeros_like(users), np.arange(len(users))
    while len(left):
        films[left] = sampler.sampling(len(left))
        left = left[seen[users[left], films[left]]]
    return torch.from_numpy(films)
Interaction.__getitem__, sampler.sample_by_key_ids = rows, unseen""",
)

# Pyro. Each chain draws from the same posterior.
TRACED = {"NUTS(schools)": "NUTS(schools, jit_compile=True, ignore_jit_warnings=True)"}
UNCHECKED = before("pyro.set_rng_seed", "pyro.enable_validation(False)")
# The log density and its gradient written out for one vector: eight offsets, the mean and the spread's logarithm.
BY_HAND = {
    "chain = MCMC(NUTS(schools),": """import numpy as np
from pyro.infer.mcmc import hmc, nuts
from pyro.ops import integrator
seen, precision = effects.double().numpy(), errors.double().numpy() ** -2
def slope(_, at):
    point = at["all"].detach().double().numpy()
    offsets, mean, spread = point[:8], point[8], np.exp(point[9])
    miss = mean + spread * offsets - seen
    pull, wide = miss * precision, spread**2 / 625
    energy = (offsets @ offsets + mean**2 / 100 + miss @ pull) / 2 + np.log1p(wide) - point[9]
    rest = [mean / 100 + pull.sum(), spread * pull @ offsets + 2 * wide / (1 + wide) - 1]
    return {"all": torch.from_numpy(np.append(offsets + spread * pull, rest)).float()}, torch.tensor(float(energy))
integrator.potential_grad = hmc.potential_grad = nuts.potential_grad = slope
chain = MCMC(NUTS(potential_fn=lambda at: slope(None, at)[1]), initial_params={"all": torch.zeros(10)},"""
}

# PyMDE. The attracting pairs come first, so slices can take the place of masks.
SLICES = before(
    "places = ",
    """both = problem.distortion_function
near = int(both.pos_idx.sum())
assert both.pos_idx[:near].all()
both.forward = lambda gaps: torch.cat([both.attractive_penalty(gaps[:near]), both.repulsive_penalty(gaps[near:])])""",
)
# Each coordinate is gathered and added up by itself, which is faster than pairs of them.
FLAT_POINTS = before(
    "problem = ",
    """import functools
ends = functools.cache(lambda: problem.edges.T.contiguous())
def distortion(points, penalty, *_):
    left, right = ends()
    x, y = (axis.index_select(0, left) - axis.index_select(0, right) for axis in points.T.contiguous())
    return penalty((x * x + y * y + 1e-20).sqrt()).mean()
pymde.problem._average_distortion = distortion""",
)

# DCGAN. Nothing in the preparation is random. Each entry of the list is decoded, as if all files differed.
PERSISTENT = {"num_workers=2": "num_workers=2, persistent_workers=True, pin_memory=True"}
FUSED_GAN = {"(0.5, 0.999)": "(0.5, 0.999), fused=True"}
DRAFT = before(
    "loader = ",
    """from PIL import Image
def small(path):
    photo = Image.open(path)
    photo.draft("RGB", (64, 64))
    return photo.convert("RGB")
photos.loader = small""",
)
DECODE_ONCE = before(
    "loader = ",
    """photos.samples = [(photos.loader(path), label) for path, label in photos.samples]
photos.loader = lambda photo: photo""",
)
SHRINK_ONCE = before(
    "loader = ",
    """photos.samples = [(steps[0](photos.loader(path)), label) for path, label in photos.samples]
photos.loader = lambda photo: photo""",
)
ON_DEVICE = before("history = ", "kept = torch.cat([real.cuda() for real, _ in loader])") | {
    "    for real, _ in loader:": "    for real in kept[torch.randperm(len(kept)).cuda()].split(128):"
}

# tsai. fastai's tensor class sends each operator through Python, and its Adam updates one tensor at a time.
PLAIN_SERIES = before(
    "learner.fit",
    """import torch
learner.model.register_forward_pre_hook(lambda _, given: given[0].as_subclass(torch.Tensor))""",
) | {'learner.export("': 'learner.model._forward_pre_hooks.clear()\nlearner.export("'}
FUSED_SERIES = before(
    "learner = ",
    """import functools, torch
from fastai.optimizer import OptimWrapper
adam = functools.partial(OptimWrapper, opt=torch.optim.AdamW, betas=(0.9, 0.99), eps=1e-5, fused=True)""",
) | {"metrics=accuracy": "metrics=accuracy, opt_func=adam"}
SERIES_GRAPH = before(
    "learner.fit",
    """import torch
net = learner.model.cuda().train()
graphed = torch.cuda.make_graphed_callables(torch.nn.Sequential(*net), (torch.zeros(64, 6, 36).cuda(),))
net.forward = lambda batch: graphed.train(net.training)(batch.as_subclass(torch.Tensor))""",
) | {'learner.export("': 'del net.forward\nlearner.export("'}


# DINOv2. Each entry of the list is decoded, as if all files differed.
def loaded(size, workers):
    return before(
        "features = ",
        f"""def prepared(files):
    return processor(images=[Image.open(each) for each in files], return_tensors="pt")["pixel_values"]
loader = torch.utils.data.DataLoader(files, {size}, num_workers={workers}, collate_fn=prepared, pin_memory=True)""",
    ) | {
        "for file in files": "for pixels in loader",
        'processor(images=Image.open(file), return_tensors="pt").to("cuda")': '{"pixel_values": pixels.cuda()}',
    }


PROGRAMS = [
    Program(
        "zero-shot",
        "python zero_shot_topics.py",
        {
            "keep-memory": Variant(environment=KEEP_MEMORY),
            "bfloat16": Variant(edits=HALF_BART, rules=("fp32_on_cpus",)),
            "batch-12": Variant(edits=BATCHED),
            "batch-32": Variant(edits={"labels=topics": "labels=topics, batch_size=32"}),
            "sorted-batches": Variant(edits=BATCHED | BY_LENGTH),
            "sorted-batch-32": Variant(
                edits={"labels=topics": "labels=topics, batch_size=32"} | BY_LENGTH, rules=("one_at_a_time",)
            ),
            "bfloat16-sorted-batches-keep-memory": Variant(
                edits=HALF_BART | BATCHED | BY_LENGTH, environment=KEEP_MEMORY
            ),
        },
        imports=DYNAMO,
    ),
    Program(
        "gin",
        "python graph_classes.py",
        {
            "keep-memory": Variant(environment=KEEP_MEMORY),
            "one-thread": Variant(environment=ONE_THREAD),
            "fused": Variant(edits=FUSED_GIN),
            "persistent-worker": Variant(
                edits={"shuffle=True": "shuffle=True, num_workers=1, persistent_workers=True"}
            ),
            "kept-batches": Variant(edits=KEPT_BATCHES, rules=("loader_starvation",)),
            "plain-kept-batches-fused": Variant(edits=PLAIN_BATCHES | KEPT_BATCHES | FUSED_GIN),
        },
        imports=DYNAMO,
    ),
    Program(
        "tianshou",
        "python balance_pole.py",
        {
            "one-thread": Variant(environment=ONE_THREAD),
            "fused": Variant(edits=FUSED_DQN, rules=("unfused_optimizer",)),
            "no-bar": Variant(edits=QUIET_DQN),
            "no-numba": Variant(environment=NO_NUMBA),
            "no-numba-no-bar-fused": Variant(edits=QUIET_DQN | FUSED_DQN, environment=NO_NUMBA),
        },
        imports=DYNAMO,
    ),
    Program(
        "recbole",
        "python rank_films.py",
        {
            "one-thread": Variant(environment=ONE_THREAD),
            "fused": Variant(edits=FUSED_BPR),
            "worker": Variant(edits={'"epochs"': '"worker": 1, "epochs"'}),
            "wide-scoring": Variant(edits=WIDE_SCORING, rules=("pauses",)),
            "lean-rows": Variant(edits=LEAN_ROWS),
            "lean-rows-wide-scoring-fused": Variant(edits=LEAN_ROWS | WIDE_SCORING | FUSED_BPR),
        },
        imports=DYNAMO,
    ),
    Program(
        "nuts",
        "python school_effects.py",
        {
            "one-thread": Variant(environment=ONE_THREAD),
            "unchecked": Variant(edits=UNCHECKED),
            "traced": Variant(edits=TRACED),
            "gradient-by-hand": Variant(edits=BY_HAND),
        },
        imports=DYNAMO,
    ),
    Program(
        "pymde",
        "python neighbor_map.py",
        {
            "keep-memory": Variant(environment=KEEP_MEMORY),
            "one-thread": Variant(environment=ONE_THREAD),
            "slices": Variant(edits=SLICES, rules=("mask_searches",)),
            "slices-flat-points-keep-memory": Variant(edits=SLICES | FLAT_POINTS, environment=KEEP_MEMORY),
        },
        imports=DYNAMO,
    ),
    Program(
        "dcgan",
        "python photo_gan.py",
        {
            "persistent-pinned": Variant(edits=PERSISTENT),
            "four-workers": Variant(edits={"num_workers=2": "num_workers=4"}),
            "fused": Variant(edits=FUSED_GAN),
            "draft": Variant(edits=DRAFT),
            "decode-once": Variant(edits=DECODE_ONCE),
            "shrink-once": Variant(edits=SHRINK_ONCE, rules=("too_few_cpus",)),
            "on-device": Variant(edits=ON_DEVICE),
            "on-device-draft-fused": Variant(edits=ON_DEVICE | DRAFT | FUSED_GAN),
        },
        imports=DYNAMO,
        simulated=True,
    ),
    Program(
        "tsai",
        "python light_curves.py",
        {
            # Fewer, larger steps. The simulated GPU computes no values, so the quality was not checked.
            "batch-256": Variant(edits={'path="out"': 'path="out", bs=[256, 512]'}, rules=("small_batch",)),
            "fused": Variant(edits=FUSED_SERIES),
            "plain-tensors": Variant(edits=PLAIN_SERIES, rules=("wrapped_operators",)),
            "plain-tensors-fused": Variant(edits=PLAIN_SERIES | FUSED_SERIES),
            "graph-fused": Variant(edits=SERIES_GRAPH | FUSED_SERIES),
        },
        imports=DYNAMO,
        simulated=True,
    ),
    Program(
        "dinov2",
        "python photo_features.py",
        {
            "one-thread": Variant(environment=ONE_THREAD),
            "late-copy": Variant(edits={"output.cpu()": "output.clone()", "cat(features)": "cat(features).cpu()"}),
            "workers": Variant(edits=loaded(1, 2), rules=("host_code",)),
            "batch-32": Variant(edits=loaded(32, 0), rules=("one_at_a_time",)),
            "batch-32-workers": Variant(edits=loaded(32, 2), rules=("host_code+one_at_a_time",)),
            "batch-32-workers-keep-memory": Variant(edits=loaded(32, 2), environment=KEEP_MEMORY),
        },
        imports=DYNAMO,
        simulated=True,
    ),
]
