"""More known programs: the first tutorials of libraries for vision, audio, text, control and science."""

from programs.table import DYNAMO, KEEP_MEMORY, ONE_THREAD, Program, Variant

# The bfloat16 gains need a CPU with bfloat16 units.
BFLOAT16_VIEWS = {
    "loss = criterion(model(first), model(second))": 'with torch.autocast("cpu"):\n'
    "            views = model(first), model(second)\n"
    "        loss = criterion(*(view.float() for view in views))"
}
# At a quarter of each side, the smallest crop still has about the 32 by 32 pixels that the model is given.
DECODE_ONCE = {
    "loader = ": "import functools\nread = dataset.dataset.loader\n"
    "dataset.dataset.loader = functools.cache(lambda path: read(path).reduce(4))\nloader = "
}
TWO_WORKERS = {"shuffle=True": "shuffle=True, num_workers=2, persistent_workers=True"}
VIEWS_LAST = {
    "criterion = ": "model.to(memory_format=torch.channels_last)\ncriterion = ",
    "model(first), model(second)": "*(model(view.to(memory_format=torch.channels_last)) for view in (first, second))",
}

LOAD_CREPE = 'torchcrepe.load.model("cpu", "full")\nnet = torchcrepe.infer.model\n'
# The model's convolutions are one-dimensional, but written as two-dimensional ones of width 1.
CONV1D = (
    'for conv in (getattr(net, f"conv{n}") for n in range(1, 7)):\n'
    "    conv.forward = lambda x, c=conv: torch.conv1d(x[..., 0], c.weight[..., 0], c.bias, c.stride[0])[..., None]\n"
)
CHANNELS_LAST = "net.to(memory_format=torch.channels_last)\n"
BFLOAT16_CREPE = 'net.forward = lambda x, embed, run=torch.autocast("cpu")(net.forward): run(x, embed).float()\n'

BFLOAT16_SCORE = {"precision, recall, f1 =": 'import torch\nwith torch.autocast("cpu"):\n    precision, recall, f1 ='}
# Smaller batches of sorted sentences hold less padding.
BATCH_16 = {"layers=9": "layers=9, batch_size=16"}

FUSED_ADAM = {"lr=0.02": "lr=0.02, fused=True"}
# As many frames and updates as before, and a policy that is as good.
TWENTY_ENVIRONMENTS = {
    "import torch\n": "import gymnasium\nimport torch\n",
    "GymEnv, ": "GymWrapper, ",
    'GymEnv("CartPole-v1")': 'GymWrapper(gymnasium.make_vec("CartPole-v1", 20, "sync", {"autoreset_mode": "SameStep"}))',
    "spec=env.action_spec": "spec=env.action_spec_unbatched",
    "space=env.action_spec": "space=env.action_spec_unbatched",
    "extend(frames)": "extend(frames.reshape(-1))",
}

JIT = {"Trace_ELBO())": "pyro.infer.JitTrace_ELBO())"}
UNCHECKED = {"pyro.set_rng_seed": "pyro.enable_validation(False)\npyro.set_rng_seed"}
NO_CHECKS = {
    "pyro.set_rng_seed": "torch.distributions.Distribution.set_default_validate_args(False)\npyro.set_rng_seed"
}
PARALLEL_DRAWS = {"num_samples=800": "num_samples=800, parallel=True"}

NO_WORKERS = {f"{data}, batch_size=32, num_workers=1": f"{data}, batch_size=32" for data in ("train_db", "[16]")}
# The library's own AdamW takes square roots of complex numbers, which is slow.
TORCH_ADAMW = {"= AdamW(": "= torch.optim.AdamW("}
MIXED_PRECISION = {"verbose=True": "verbose=True, mixed_precision=True"}

PROGRAMS = [
    Program(
        "simclr",
        "python simclr.py",
        {
            "bfloat16-decode-once-keep-memory": Variant(edits=BFLOAT16_VIEWS | DECODE_ONCE, environment=KEEP_MEMORY),
            "two-workers-keep-memory": Variant(edits=TWO_WORKERS, environment=KEEP_MEMORY),
            "two-workers": Variant(edits=TWO_WORKERS, rules=("loader_starvation",)),
            "channels-last": Variant(edits=VIEWS_LAST, rules=("channels_first",)),
            "two-workers-channels-last": Variant(
                edits=TWO_WORKERS | VIEWS_LAST, rules=("loader_starvation+channels_first",)
            ),
        },
        imports=DYNAMO,
    ),
    Program(
        "pitch",
        "python pitch.py",
        {
            # The "tiny" model is left out: it is another model, and a less accurate one.
            "conv1d-bfloat16-keep-memory": Variant(
                edits={"for note in": f"{LOAD_CREPE}{CONV1D}{BFLOAT16_CREPE}for note in"}, environment=KEEP_MEMORY
            ),
            "bfloat16": Variant(
                edits={"for note in": f"{LOAD_CREPE}{BFLOAT16_CREPE}for note in"}, rules=("fp32_on_cpus",)
            ),
            "channels-last": Variant(
                edits={"for note in": f"{LOAD_CREPE}{CHANNELS_LAST}for note in"}, rules=("channels_first",)
            ),
            "channels-last-bfloat16-keep-memory": Variant(
                edits={"for note in": f"{LOAD_CREPE}{CHANNELS_LAST}{BFLOAT16_CREPE}for note in"},
                environment=KEEP_MEMORY,
            ),
        },
        imports=f"{DYNAMO}, librosa.sequence",
    ),
    Program(
        "text-score",
        "python text_score.py",
        {
            "bfloat16-batch-16-keep-memory": Variant(edits=BFLOAT16_SCORE | BATCH_16, environment=KEEP_MEMORY),
            "bfloat16": Variant(edits=BFLOAT16_SCORE, rules=("fp32_on_cpus",)),
            "batch-16-keep-memory": Variant(edits=BATCH_16, environment=KEEP_MEMORY),
        },
        imports=DYNAMO,
    ),
    Program(
        "dqn",
        "python dqn.py",
        {
            "twenty-environments-fused-one-thread": Variant(
                edits=TWENTY_ENVIRONMENTS | FUSED_ADAM, environment=ONE_THREAD
            ),
            "twenty-environments": Variant(edits=TWENTY_ENVIRONMENTS, rules=("host_code",)),
            "fused-one-thread": Variant(edits=FUSED_ADAM, environment=ONE_THREAD),
        },
        # torchrl imports stable_baselines3 late, wherever that is installed.
        imports=f"{DYNAMO}, gymnasium, stable_baselines3",
    ),
    Program(
        "regression",
        "python regression.py",
        {
            "jit-unchecked-parallel-draws": Variant(edits=JIT | UNCHECKED | PARALLEL_DRAWS),
            "unchecked-parallel-draws": Variant(edits=UNCHECKED | PARALLEL_DRAWS),
            "unchecked": Variant(edits=NO_CHECKS, rules=("argument_checks",)),
            "unchecked-fused": Variant(
                edits=NO_CHECKS | {"0.02}": '0.02, "fused": True}'}, rules=("argument_checks+unfused_optimizer",)
            ),
        },
        imports=DYNAMO,
    ),
    Program(
        "darcy",
        "python darcy.py",
        {
            "bfloat16-torch-adamw-no-workers-keep-memory": Variant(
                edits=MIXED_PRECISION | TORCH_ADAMW | NO_WORKERS, environment=KEEP_MEMORY
            ),
            "no-workers-keep-memory": Variant(edits=NO_WORKERS, environment=KEEP_MEMORY),
            "batch-128": Variant(edits={"train_db, batch_size=32": "train_db, batch_size=128"}, rules=("small_batch",)),
            "no-workers": Variant(edits=NO_WORKERS, rules=("too_many_workers",)),
        },
        imports=DYNAMO,
    ),
]
