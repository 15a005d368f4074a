"""Libraries for offline control, samplers, X-rays, micrographs, temporal graphs, chat, text pairs, scans and tables."""

from programs.table import DYNAMO, FUSED_ADAM, KEEP_MEMORY, ONE_THREAD, Program, Variant, before

# d3rlpy. Only the critics' hidden layers are halved; the values themselves stay in float32.
FUSED_CQL = before(
    "d3rlpy.seed", "import d3rlpy.optimizers.optimizers as made\n" + FUSED_ADAM + "made.Adam = torch.optim.Adam"
)
HALF_CRITICS = before(
    "learner = ",
    """import torch
from d3rlpy.models.torch.encoders import VectorEncoderWithAction as Encoder
encode = torch.autocast("cpu", torch.bfloat16)(Encoder.forward)
Encoder.forward = lambda *arguments: encode(*arguments).float()""",
)
MEDIUM = before("learner = ", 'import torch\ntorch.set_float32_matmul_precision("medium")')

# torchgfn. The loss computes the probabilities anew, so sampling needs neither them nor gradients.
UNCHECKED = before("grid = ", "torch.distributions.Distribution.set_default_validate_args(False)")
SAMPLE_ONLY = {
    "paths = sampler.sample_trajectories(env=grid, n=16, save_logprobs=True)": (
        "paths = torch.no_grad()(sampler.sample_trajectories)(env=grid, n=16)"
    )
}
FUSED_FLOW = {"lr=1e-3": "lr=1e-3, fused=True"}
# The same policy and loss on plain tensors. The draws differ.
PLAIN_PATHS = {
    "paths = sampler.sample_trajectories(env=grid, n=16, save_logprobs=True)": "paths = walk()",
    "flow.loss(grid, paths)": "balance(*paths)",
    "for step in": """hot, moves = torch.eye(8), torch.eye(5, 4).long()
def onward(states):
    return ahead(hot[states].flatten(1)).masked_fill(torch.nn.functional.pad(states == 7, (0, 1)), -torch.inf)
@torch.no_grad()
def walk():
    states, alive, steps = torch.zeros(16, 4).long(), torch.ones(16, dtype=torch.bool), []
    for noise in torch.empty(29, 16, 5).exponential_().log():
        actions = (onward(states) - noise).argmax(1)
        steps.append((states, actions, alive))
        alive = alive & (actions < 4)
        if not alive.any():
            break
        states = states + moves[actions] * alive[:, None]
    seen, taken, real = map(torch.stack, zip(*steps))
    return seen[real], taken[real], real.nonzero()[:, 1], states
def balance(states, actions, owners, ends):
    there, moved = onward(states).log_softmax(1).gather(1, actions[:, None])[:, 0], actions < 4
    after = (states + moves[actions])[moved]
    home = back(hot[after].flatten(1)).masked_fill(after == 0, -torch.inf).log_softmax(1).gather(1, actions[moved, None])
    scores = torch.zeros(16).index_add(0, owners, there).index_add(0, owners[moved], -home[:, 0])
    return (flow.logZ + scores - grid.log_reward(grid.States(ends))).square().mean()
for step in""",
}

# DiffDRR. Looking up the nearest voxel has no gradient, so the points need none either.
STOP_GRADIENTS = {"delx=4.0": "delx=4.0, stop_gradients_through_grid_sample=True"}
PATCHES = {"sdd=1020.0": "sdd=1020.0, patch_size=20"}
LEAN_POINTS = before(
    "renderer = ",
    """from diffdrr import data, renderers
@torch.no_grad()
def points(alpha, source, target, dims, shift, eps):
    start, slope = 2 * (source + shift) / dims - 1, 2 * (target - source + eps) / dims
    return torch.stack([torch.addcmul(start[..., n, None], alpha, slope[..., n, None]) for n in range(3)], -1)[:, None]
def density(volume, _):
    volume = volume.float()
    lowest = volume.masked_fill(volume <= -800, torch.inf).min()
    volume = volume.clamp(min=lowest) - lowest
    return volume / volume.max()
renderers._get_xyzs, data.transform_hu_to_density = points, density""",
)

# CAREamics. The loss stays in float32.
CHANNELS_LAST = before("denoiser.train", "import torch\ndenoiser.model.to(memory_format=torch.channels_last)")
HALF_UNET = before(
    "denoiser = ",
    """import torch
from careamics.models.unet import UNet
whole = torch.autocast("cpu", torch.bfloat16)(UNet.forward)
UNet.forward = lambda *arguments: whole(*arguments).float()""",
)

# TGN. Only a node's last message is used, so a table can take the place of the dictionary of small tensors.
MESSAGE_TABLE = before(
    "memory = ",
    """def reset(self):
    self.msg_s_store, self.msg_d_store = torch.full((2, self.num_nodes), -1)
def keep(self, src, dst, t, raw_msg, store):
    store.scatter_reduce_(0, src, torch.searchsorted(events.t, t), "amax")
def compute(self, nodes, store, message):
    nodes = nodes[store[nodes] >= 0]
    last = store[nodes]
    others, t = (events.dst if store is self.msg_s_store else events.src)[last], events.t[last]
    ages = self.time_enc((t - self.last_update[nodes]).float())
    return message(self.memory[nodes], self.memory[others], events.msg[last], ages), t, nodes, others
TGNMemory._reset_message_store, TGNMemory._update_msg_store, TGNMemory._compute_msg = reset, keep, compute""",
)
FUSED_TGN = {"lr=1e-4": "lr=1e-4, fused=True"}
HALF_GRU = before(
    "attend = ",
    """cell = torch.autocast("cpu", torch.bfloat16)(memory.gru.forward)
memory.gru.forward = lambda *arguments: cell(*arguments).float()""",
)

# The text-generation pipeline. The answers are other draws from the same distribution.
ONE_BATCH = {
    "for answer in": 'writer.tokenizer.padding_side = "left"\nfor answer in',
    "max_new_tokens=48": "max_new_tokens=48, batch_size=9",
}
SINGLE = {'-Instruct"': '-Instruct", dtype="float32"'}

# Sentence Transformers. The simulated GPU computes no values, so no variant's quality was checked.
TOKENIZE_ONCE = before(
    "loss = ",
    """import torch
from torch.nn.utils.rnn import pad_sequence
tokens = dict(zip(lines, map(torch.tensor, model.tokenizer(lines, truncation=True)["input_ids"])))
def preprocess(texts, **_):
    ids = pad_sequence([tokens[each] for each in texts], batch_first=True)
    return {"input_ids": ids, "attention_mask": (ids > 0).long(), "modality": "text"}
model.preprocess = preprocess""",
)
ONE_PASS = before(
    "settings = ",
    """import functools
from sentence_transformers.sentence_transformer.losses import multiple_negatives_ranking as ranking
ranking.embed_columns = functools.partial(ranking.embed_columns, separate_first=False)""",
)
# The trainer's recipe as one CUDA graph, with all texts padded to the longest.
PAIR_GRAPH = {
    "SentenceTransformerTrainer(model=model, args=settings, train_dataset=pairs, loss=loss).train()": """import torch
ids = model.tokenizer(lines, padding=True, return_tensors="pt")["input_ids"].cuda()
chosen, labels, rate = torch.arange(16).cuda(), torch.arange(16).cuda(), torch.zeros(()).cuda()
optimizer = torch.optim.AdamW(model.train().parameters(), weight_decay=0, fused=True, capturable=True)
optimizer.param_groups[0]["lr"] = rate
def step():
    batch = ids[torch.cat([chosen, chosen + 2500])]
    left, right = model({"input_ids": batch, "attention_mask": (batch > 0).long()})["sentence_embedding"].chunk(2)
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(20 * left @ right.T, labels).backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
step()
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    step()
batches = torch.cat([torch.randperm(2500) for _ in range(4)]).cuda().split(16)
for number, batch in enumerate(batches):
    rate.fill_(5e-5 * (1 - number / len(batches)))
    chosen.copy_(batch)
    graph.replay()
model.save("out")"""
}

# MONAI. Only the quarter turns are random, and the network does not need the scans' metadata.
PERSISTENT = {"num_workers=2": "num_workers=2, persistent_workers=True"}
DECODE_ONCE = before("loader = ", "import functools\nscans.loader = functools.cache(scans.loader)")
PLAIN_TENSORS = {"volumes.cuda()": "volumes.as_tensor().cuda()"}
FUSED_SCANS = {"1e-4": "1e-4, fused=True, capturable=True"}
CACHED = before(
    "model = ",
    """scans.transform = Compose(prepare.transforms[:3])
kept = [(volume.as_tensor().cuda(), label) for volume, label in (scans[n] for n in range(len(scans)))]
def turned(items):
    volumes = [volume.rot90(int(torch.randint(1, 4, ())), (1, 2)) if torch.rand(()) < 0.1 else volume for volume, _ in items]
    return torch.stack(volumes), torch.tensor([label for _, label in items])
loader = torch.utils.data.DataLoader(kept, batch_size=2, shuffle=True, collate_fn=turned)""",
)
SCAN_GRAPH = before(
    "optimizer = ", "model = torch.cuda.make_graphed_callables(model, (torch.zeros(2, 1, 96, 96, 96).cuda(),), 1)"
)

# PyTorch Tabular. The dataset's indexing also works for a whole batch of rows.
WHOLE_BATCHES = before(
    "model = ",
    """import torch
from pytorch_tabular.tabular_datamodule import TabularDataset
def rows_at(self, rows):
    rows = np.array(rows)
    parts = {"target": self.y, "continuous": self.continuous_X, "categorical": self.categorical_X}
    return {name: torch.from_numpy(each[rows]) for name, each in parts.items()}
TabularDataset.__getitems__ = rows_at
torch.utils.data._utils.collate.default_collate = lambda batch: batch""",
)
FUSED_TABLE = {"OptimizerConfig()": 'OptimizerConfig(optimizer_params={"fused": True})'}
NO_BAR = {"max_epochs=7": 'max_epochs=7, progress_bar="none"'}

PROGRAMS = [
    Program(
        "d3rlpy",
        "python offline_control.py",
        {
            "keep-memory": Variant(environment=KEEP_MEMORY, rules=("page_faults",)),
            "one-thread": Variant(environment=ONE_THREAD),
            "fused": Variant(edits=FUSED_CQL, rules=("unfused_optimizer",)),
            "bfloat16": Variant(edits=HALF_CRITICS),
            "medium": Variant(edits=MEDIUM, rules=("fp32_on_cpus",)),
            "bfloat16-fused-keep-memory": Variant(edits=HALF_CRITICS | FUSED_CQL, environment=KEEP_MEMORY),
        },
        imports=DYNAMO,
    ),
    Program(
        "torchgfn",
        "python flow_sampler.py",
        {
            "one-thread": Variant(environment=ONE_THREAD),
            "fused": Variant(edits=FUSED_FLOW, rules=("unfused_optimizer",)),
            "unchecked": Variant(edits=UNCHECKED, rules=("argument_checks",)),
            "sample-only-unchecked-fused": Variant(edits=SAMPLE_ONLY | UNCHECKED | FUSED_FLOW),
            "plain-paths-fused": Variant(edits=PLAIN_PATHS | FUSED_FLOW),
        },
        imports=DYNAMO,
    ),
    Program(
        "diffdrr",
        "python xray_pose.py",
        {
            "keep-memory": Variant(environment=KEEP_MEMORY, rules=("page_faults",)),
            "stop-gradients": Variant(edits=STOP_GRADIENTS),
            "patches": Variant(edits=PATCHES),
            "lean-points-keep-memory": Variant(edits=STOP_GRADIENTS | LEAN_POINTS, environment=KEEP_MEMORY),
            "lean-points-patches-keep-memory": Variant(
                edits=STOP_GRADIENTS | LEAN_POINTS | PATCHES, environment=KEEP_MEMORY
            ),
        },
        imports=DYNAMO,
    ),
    Program(
        "careamics",
        "python denoise_micrographs.py",
        {
            "keep-memory": Variant(environment=KEEP_MEMORY, rules=("page_faults",)),
            "channels-last": Variant(edits=CHANNELS_LAST, rules=("channels_first",)),
            "bfloat16": Variant(edits=HALF_UNET),
            "bfloat16-by-lightning": Variant(
                edits=CHANNELS_LAST,
                environment=KEEP_MEMORY | {"PL_TRAINER_PRECISION": "bf16-mixed"},
                rules=("fp32_on_cpus+page_faults+channels_first",),
            ),
            "bfloat16-channels-last-keep-memory": Variant(edits=HALF_UNET | CHANNELS_LAST, environment=KEEP_MEMORY),
        },
        imports=DYNAMO,
    ),
    Program(
        "tgn",
        "python temporal_links.py",
        {
            "keep-memory": Variant(environment=KEEP_MEMORY, rules=("page_faults",)),
            "one-thread": Variant(environment=ONE_THREAD),
            "fused": Variant(edits=FUSED_TGN, rules=("unfused_optimizer",)),
            "message-table": Variant(edits=MESSAGE_TABLE),
            "message-table-bfloat16-fused-keep-memory": Variant(
                edits=MESSAGE_TABLE | HALF_GRU | FUSED_TGN, environment=KEEP_MEMORY
            ),
        },
        imports=DYNAMO,
    ),
    Program(
        "chat",
        "python chat_answers.py",
        {
            "float32": Variant(edits=SINGLE),
            "one-thread": Variant(environment=ONE_THREAD),
            "one-batch": Variant(edits=ONE_BATCH),
            "batch-32": Variant(
                edits={"max_new_tokens=48": "max_new_tokens=48, batch_size=32"}, rules=("one_at_a_time",)
            ),
            "one-batch-keep-memory": Variant(edits=ONE_BATCH, environment=KEEP_MEMORY),
        },
        imports=DYNAMO,
    ),
    Program(
        "pair-embeddings",
        "python pair_embeddings.py",
        {
            "workers": Variant(edits={"size=16": "size=16, dataloader_num_workers=1"}),
            "persistent-worker": Variant(
                edits={"size=16": "size=16, dataloader_num_workers=1, dataloader_persistent_workers=True"},
                rules=("loader_starvation",),
            ),
            "bf16": Variant(edits={"size=16": "size=16, bf16=True"}),
            # A larger batch also gives each pair more negatives.
            "batch-64": Variant(edits={"size=16": "size=64"}, rules=("small_batch",)),
            "tokenize-once-one-pass": Variant(edits=TOKENIZE_ONCE | ONE_PASS),
            "graph": Variant(edits=PAIR_GRAPH),
        },
        imports=DYNAMO,
        simulated=True,
    ),
    Program(
        "scan-classes",
        "python scan_classes.py",
        {
            "persistent": Variant(edits=PERSISTENT, rules=("worker_restarts",)),
            "persistent-decode-once": Variant(edits=PERSISTENT | DECODE_ONCE, rules=("worker_restarts+too_few_cpus",)),
            "plain-tensors": Variant(edits=PLAIN_TENSORS),
            "fused": Variant(edits=FUSED_SCANS, rules=("unfused_optimizer",)),
            "cached": Variant(edits=CACHED),
            "cached-graph-fused": Variant(edits=CACHED | SCAN_GRAPH | FUSED_SCANS),
        },
        imports=DYNAMO,
        simulated=True,
    ),
    Program(
        "pytorch-tabular",
        "python table_values.py",
        {
            "workers": Variant(edits={'target=["label"]': 'target=["label"], num_workers=2'}),
            "batch-4096": Variant(edits={"batch_size=1024": "batch_size=4096"}, rules=("small_batch",)),
            "whole-batches": Variant(edits=WHOLE_BATCHES, rules=("loader_starvation",)),
            "whole-batches-fused-no-bar": Variant(edits=WHOLE_BATCHES | FUSED_TABLE | NO_BAR),
        },
        imports=DYNAMO,
        simulated=True,
    ),
]
