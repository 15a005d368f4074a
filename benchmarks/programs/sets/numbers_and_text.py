"""More known programs: chemistry, tables, control, language models and forecasts."""

from programs.table import DYNAMO, FUSED_ADAM, KEEP_MEMORY, Program, Variant

# Each batch in pieces of 256, whose gradients add up to the same step. The losses match to six places.
PIECES = {
    "column.split(2560)": "column.split(256)",
    "for species, positions, energies, forces in batches:": "for piece, (species, positions, energies, forces) in enumerate(batches, 1):",
    "        optimizer.zero_grad()\n        loss.backward()\n        optimizer.step()\n": "        (loss / 10).backward()\n        if piece % 10 == 0:\n"
    "            optimizer.step()\n            optimizer.zero_grad()\n",
}
# Leaves out the gradient of the loss by position, which nothing reads.
WEIGHTS_ONLY = {".backward()": ".backward(inputs=list(model.neural_networks.parameters()))"}
PIECES_WEIGHTS_ONLY = {old: new.replace(".backward()", WEIGHTS_ONLY[".backward()"]) for old, new in PIECES.items()}

# Molecules of like size in a batch, which is cut to its largest.
GROUPED = {
    "species = numbers[picks]": "picks = picks[(numbers[picks] >= 0).sum(1).argsort()]\nspecies = numbers[picks]",
    "        positions = positions.clone()": "        most = (species >= 0).sum(1).max()\n"
    "        species, positions, forces = species[:, :most], positions[:, :most], forces[:, :most]\n"
    "        positions = positions.clone()",
}

# CTGAN starts worker processes, which each import torch, to encode a few columns.
NO_POOL = {"JOBLIB_MULTIPROCESSING": "0"}
# Fused Adam rounds differently: the last generator loss is 1.497, against 1.500.
FUSED_GAN = {"model = CTGAN(": f"{FUSED_ADAM}model = CTGAN("}

# Fused Adam rounds differently: the mean reward is -7.59, against -7.58.
FUSED_SAC = {"agent = SAC(": f"{FUSED_ADAM}agent = SAC("}
LEAN_SAC = {
    "set_seed(0)": "set_seed(0)\ntorch.set_flush_denormal(True)\n"
    "torch.distributions.Distribution.set_default_validate_args(False)",
}

# The mean score is the same to four places. The rows of the output come in another order.
SORTED = {"DataLoader(sentences,": "DataLoader(sorted(sentences, key=lambda each: len(model.tokenizer.encode(each))),"}
SORTED_8 = SORTED | {"batch_size=32": "batch_size=8"}

# Darts trains in the precision of the series, and NumPy makes float64.
FLOAT32 = {"(times, values)": "(times, values.astype(np.float32))"}
FUSED_NBEATS = {"n_epochs=2": 'n_epochs=2, optimizer_kwargs={"fused": True}'}
# A quarter of the steps, so quality could change. Not checked: the simulated GPU computes no values.
BATCH_128 = {"random_state=0": "random_state=0, batch_size=128"}

PROGRAMS = [
    Program(
        "torchani",
        "python ani_forces.py",
        {
            "keep-memory": Variant(environment=KEEP_MEMORY, rules=("page_faults",)),
            "grouped": Variant(edits=GROUPED, rules=("padding",)),
            "pieces-weights-only-keep-memory": Variant(edits=PIECES_WEIGHTS_ONLY, environment=KEEP_MEMORY),
        },
        imports=DYNAMO,
    ),
    Program(
        "ctgan",
        "python census_gan.py",
        {
            "no-pool-fused-keep-memory": Variant(edits=FUSED_GAN, environment=NO_POOL | KEEP_MEMORY),
        },
        imports=DYNAMO,
    ),
    Program(
        "skrl",
        "python pendulum_sac.py",
        {
            "fused": Variant(edits=FUSED_SAC, rules=("unfused_optimizer",)),
            "fused-lean-keep-memory": Variant(edits=FUSED_SAC | LEAN_SAC, environment=KEEP_MEMORY),
        },
        imports=DYNAMO,
    ),
    Program(
        "minicons",
        "python surprisal.py",
        {
            "keep-memory": Variant(environment=KEEP_MEMORY, rules=("page_faults",)),
            "sorted": Variant(edits=SORTED, rules=("padding",)),
            "sorted-batch-8-keep-memory": Variant(edits=SORTED_8, environment=KEEP_MEMORY),
        },
        imports=DYNAMO,
    ),
    Program(
        "darts",
        "python load_nbeats.py",
        {
            "fused": Variant(edits=FUSED_NBEATS, rules=("slow_optimizer",)),
            "batch-128": Variant(edits=BATCH_128, rules=("small_batch",)),
            "float32-fused-batch-128": Variant(edits=FLOAT32 | FUSED_NBEATS | BATCH_128),
        },
        imports=DYNAMO,
        simulated=True,
    ),
]
