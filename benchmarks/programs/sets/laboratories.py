"""Libraries for crystals, neurons, qubits, options, earthquakes, quantization, few-shot text and a model's insides."""

from programs.table import DYNAMO, KEEP_MEMORY, ONE_THREAD, Program, Variant


def before(line, code):
    return {line: code.lstrip("\n") + line}


CHGNET = "import sys, pynvml; sys.modules['nvidia_smi'] = pynvml"
# Another path to the minimum: 26 steps instead of 40, and energies within 0.2 meV per atom.
LBFGS = {"StructOptimizer()": "StructOptimizer(optimizer_class='LBFGS')"}
# Forces and stress from one backward pass, which builds no graph for a second derivative. Same energies.
# It holds for one crystal at a time, which is how the relaxer calls it.
ONE_BACKWARD = before(
    "for _ in range(2):",
    """
import inspect, textwrap
from chgnet.model import model
source = textwrap.dedent(inspect.getsource(model.CHGNet._compute))
source = source.replace("force = torch.autograd.grad(", "both = torch.autograd.grad(")
source = source.replace("g.atom_positions, create_graph=True, retain_graph=True", "[*g.atom_positions, *g.strains]")
source = source.replace("for force_dim in force", "for force_dim in both[:1]")
source = source.replace("stress = torch.autograd.grad(", "stress = (")
source = source.replace("energy.sum(), g.strains, create_graph=True, retain_graph=True", "both[1:]")
exec(source, vars(model))
model.CHGNet._compute = model._compute
relaxer.calculator.model.requires_grad_(False)
""",
)

# The same nearest neighbours, but for ties and rounding. Loss (5.56) and decoding error (0.019) agree.
TREE = before(
    "model = cebra.CEBRA(",
    """
from scipy.spatial import KDTree
tree = KDTree(position[:8000])
cebra.distributions.index.ContinuousIndex.search = lambda _, query: torch.from_numpy(tree.query(query.numpy())[1])
""",
)

# Fewer, larger steps. Accuracy 0.865 -> 0.870; one seed was checked.
QUBIT_BATCH = {"batch_size=5": "batch_size=20", "lr=0.2": "lr=0.8"}
# The same circuit as a product of 4 by 4 matrices. Same accuracy.
MATRICES = before(
    "model = torch.nn.Sequential(",
    """
eye, flip = torch.eye(2, dtype=torch.cfloat), torch.tensor([[0, -1j], [-1j, 0]])
signs = torch.tensor([[1.0, 1], [1, -1], [-1, 1], [-1, -1]])
def rotations(angles):
    half = angles[..., None, None] / 2
    a, b = (half.cos() * eye + half.sin() * flip).unbind(1)
    return (a[:, :, None, :, None] * b[:, None, :, None, :]).reshape(-1, 4, 4)
def circuit(inputs):
    state = rotations(inputs)[:, :, 0]
    for layer in rotations(qlayer.weights)[:, [0, 1, 3, 2]].mT:
        state = state @ layer
    return (state * state.conj()).real @ signs
qlayer.forward = circuit
""",
)

# The maps need no gradient below the target layer. Same total heat.
FREEZE = before("target_layers = ", "model.requires_grad_(False).layer4[-1].bn3.requires_grad_(True)\n")
CHANNELS_LAST = before('Path("out")', "import torch\nmodel.to(memory_format=torch.channels_last)\n")

# The validation loss is only printed: training sees other random paths, from the same distribution.
# The price, itself an estimate from 1,000 paths, goes from 0.0230 to 0.0222.
NO_VALIDATION = {
    "n_epochs=450": "n_epochs=450, validation=False",
    '"loss", sum(history[-20:]) / 20, ': "",
}

QUANTIZED_CHANNELS_LAST = {
    "model = QuantLeNet()": "model = QuantLeNet().to(memory_format=torch.channels_last)",
    "model(inputs)": "model(inputs.to(memory_format=torch.channels_last))",
}
# Last loss 1.175 -> 1.263.
JIT = {"BREVITAS_JIT": "1"}
# The same percentile, counted from the top. Ties can break differently: last loss 1.175 -> 1.177.
TOP_K = before(
    "class QuantLeNet",
    """
from brevitas.core.stats import stats_op
def kthvalue(x, k):
    values, indices = x.topk(len(x) - k + 1)
    return values[-1], indices[-1]
stats_op.kthvalue = kthvalue
""",
)

# Pairs are scored in larger batches; training is untouched.
EVAL_BATCH = before(
    "trainer.train()",
    "type(trainer.st_trainer.args).eval_batch_size = property(lambda _: 512)\n",
)
# The best epoch is then chosen on a sample of the pairs, so it can be another. Not checked: no values are computed.
FEWER_PAIRS = {"batch_size=16,": "batch_size=16, eval_max_steps=20,"}

CACHE = {
    "sampling_rate=100)": "sampling_rate=100, cache='trace')",
    "    generator = sbg.": "    part.preload_waveforms()\n    generator = sbg.",
}
PERSISTENT = {"num_workers=4": "num_workers=2, persistent_workers=True"}

# This and the next were checked on a CPU, with a small random model, against the library's results.
# Layers below the patch compute what they did without it: start from their cached output.
SKIP_LAYERS = before(
    "by_position = ",
    """
_, unpatched = model.run_with_cache(corrupted_tokens)
def from_the_patch(tokens, fwd_hooks):
    layer = int(fwd_hooks[0][0].split(".")[1])
    start = unpatched["resid_pre", layer].clone()
    return HookedTransformer.run_with_hooks(model, start, start_at_layer=layer, fwd_hooks=fwd_hooks)
model.run_with_hooks = from_the_patch
""",
)
# All of a layer's patches in one pass, each on its own copy of the prompts.
BATCHED = before(
    "clean_logits, clean_cache = ",
    """
def all_at_once(model, tokens, cache, metric, name, axis):
    rows = []
    for layer in range(model.cfg.n_layers):
        clean_value = cache[name, layer]
        count = clean_value.shape[axis]
        def patch(value, hook):
            for index, copy in enumerate(value.split(len(tokens))):
                copy.select(axis, index).copy_(clean_value.select(axis, index))
            return value
        hooks = [(patching.utils.get_act_name(name, layer), patch)]
        logits = model.run_with_hooks(tokens.repeat(count, 1), fwd_hooks=hooks)
        rows.append(torch.stack([metric(each) for each in logits.split(len(tokens))]))
    return torch.stack(rows)
def every(**axes):
    return lambda *given: torch.stack([all_at_once(*given, *each) for each in axes.items()])
patching.get_act_patch_block_every = every(resid_pre=1, attn_out=1, mlp_out=1)
patching.get_act_patch_attn_head_all_pos_every = every(z=2, q=2, k=2, v=2, pattern=1)
""",
)
# Folding and centring the weights leaves differences of logits as they are, but for rounding.
# Patching results were not compared.
UNPROCESSED = {"from_pretrained(": "from_pretrained_no_processing("}

PROGRAMS = [
    Program(
        "chgnet",
        "python relax_crystals.py",
        {
            "keep-memory": Variant(environment=KEEP_MEMORY),
            "one-blas-thread": Variant(environment={"OPENBLAS_NUM_THREADS": "1"}, rules=("too_many_threads",)),
            "lbfgs": Variant(edits=LBFGS),
            "one-backward": Variant(edits=ONE_BACKWARD),
            "lbfgs-one-backward-keep-memory": Variant(edits=LBFGS | ONE_BACKWARD, environment=KEEP_MEMORY),
        },
        imports=CHGNET,
    ),
    Program(
        "cebra",
        "python neural_embedding.py",
        {
            "keep-memory": Variant(environment=KEEP_MEMORY),
            "tree": Variant(edits=TREE),
            "tree-keep-memory": Variant(edits=TREE, environment=KEEP_MEMORY),
        },
        imports=DYNAMO,
    ),
    Program(
        "pennylane",
        "python quantum_layer.py",
        {
            "one-thread": Variant(environment=ONE_THREAD, rules=("spinning_threads",)),
            "batch-20": Variant(edits=QUBIT_BATCH, rules=("small_batch",)),
            "matrices": Variant(edits=MATRICES),
            "matrices-batch-20": Variant(edits=MATRICES | QUBIT_BATCH),
        },
        imports=DYNAMO,
    ),
    Program(
        "grad-cam",
        "python class_maps.py",
        {
            "keep-memory": Variant(environment=KEEP_MEMORY),
            "channels-last": Variant(edits=CHANNELS_LAST, rules=("channels_first",)),
            "freeze": Variant(edits=FREEZE, rules=("unused_gradients",)),
            "freeze-channels-last-keep-memory": Variant(edits=FREEZE | CHANNELS_LAST, environment=KEEP_MEMORY),
        },
    ),
    Program(
        "pfhedge",
        "python deep_hedging.py",
        {
            "one-thread": Variant(environment=ONE_THREAD, rules=("spinning_threads",)),
            "keep-memory": Variant(environment=KEEP_MEMORY),
            "no-validation": Variant(edits=NO_VALIDATION, rules=("pauses",)),
            "no-validation-one-thread": Variant(
                edits=NO_VALIDATION, environment=ONE_THREAD, rules=("pauses+spinning_threads",)
            ),
        },
        imports=DYNAMO,
    ),
    Program(
        "brevitas",
        "python quantized_training.py",
        {
            "batch-400": Variant(edits={"batch_size=100": "batch_size=400"}, rules=("small_batch",)),
            "channels-last": Variant(edits=QUANTIZED_CHANNELS_LAST, rules=("channels_first",)),
            "jit": Variant(environment=JIT),
            "keep-memory": Variant(environment=KEEP_MEMORY),
            "top-k": Variant(edits=TOP_K),
            "top-k-keep-memory": Variant(edits=TOP_K, environment=KEEP_MEMORY),
        },
        imports=DYNAMO,
    ),
    Program(
        "setfit",
        "python few_shot.py",
        {
            "eval-batch-512": Variant(edits=EVAL_BATCH),
            "fewer-pairs": Variant(edits=FEWER_PAIRS, rules=("pauses",)),
            "fewer-pairs-eval-batch-512": Variant(edits=FEWER_PAIRS | EVAL_BATCH),
        },
        imports=DYNAMO,
        simulated=True,
    ),
    Program(
        "seisbench",
        "python pick_phases.py",
        {
            "cache": Variant(edits=CACHE, rules=("too_few_cpus",)),
            "two-persistent-workers": Variant(edits=PERSISTENT),
            "keep-memory": Variant(environment=KEEP_MEMORY),
            "cache-persistent-keep-memory": Variant(edits=CACHE | PERSISTENT, environment=KEEP_MEMORY),
        },
        imports=DYNAMO,
        simulated=True,
    ),
    Program(
        "transformer-lens",
        "python patch_activations.py",
        {
            "skip-layers": Variant(edits=SKIP_LAYERS),
            "batched": Variant(edits=BATCHED),
            "unprocessed": Variant(edits=UNPROCESSED),
            "batched-unprocessed": Variant(edits=BATCHED | UNPROCESSED),
        },
        imports=DYNAMO,
        simulated=True,
    ),
]
