"""The programs on which the rules were first tried."""

from profagent._advice.host.thread_count import KEEP_THREADS
from profagent._advice.knobs import forcing
from programs.table import DYNAMO, FUSED_ADAM, KEEP_MEMORY, ONE_THREAD, Program, Variant

YOLO_CORES = 'import os, torch\nmodel.add_callback("on_train_start", lambda _: torch.set_num_threads(os.cpu_count()))\n'
YOLO_LAYOUT = (
    'import torch\nmodel.add_callback("on_train_start", lambda t: t.model.to(memory_format=torch.channels_last))\n'
)
# The same number of samples and of updates.
EIGHT_ENVS = {
    "import PPO": "import PPO\nfrom stable_baselines3.common.env_util import make_vec_env",
    '"CartPole-v1"': 'make_vec_env("CartPole-v1", 8), n_steps=256',
}
# Indexes the arrays once a batch, not once a row.
WHOLE_BATCHES = """
import skorch, torch
class Batches(skorch.dataset.Dataset):
    def __getitems__(self, rows):
        return torch.from_numpy(self.X[rows]), torch.from_numpy(self.y[rows])
net.set_params(dataset=Batches, iterator_train__collate_fn=tuple, iterator_valid__collate_fn=tuple)
"""
TABNET_BATCHES = """
import functools, torch, pytorch_tabnet.utils as utils
utils.TorchDataset.__getitems__ = lambda self, rows: (torch.from_numpy(self.x[rows]), torch.from_numpy(self.y[rows]))
utils.DataLoader = functools.partial(utils.DataLoader, collate_fn=tuple)
"""
# These two are the report's own words.
FORCED_WORKERS = forcing("torch.utils.data.DataLoader", "num_workers=1") + "\n"
KEPT_THREADS = KEEP_THREADS.format(2) + "\n"
CACHED = {"features, 16": "features, 16, cached=True", "16, classes": "16, classes, cached=True"}
SPARSE = {
    "model = Net": "from torch_geometric.utils import to_torch_csr_tensor\n"
    "graph.edge_index = to_torch_csr_tensor(graph.edge_index, size=graph.num_nodes)\nmodel = Net"
}

PROGRAMS = [
    Program(
        "trl",
        "python -m trl.scripts.sft --model_name_or_path HuggingFaceTB/SmolLM2-135M-Instruct --dataset_name data/stories"
        " --output_dir out --max_steps 50",
        {
            "no-checkpointing": Variant("--gradient_checkpointing false", rules=("recomputation",)),
            # The same 400 samples.
            "batch-50": Variant("--per_device_train_batch_size 50 --max_steps 8", rules=("small_batch",)),
        },
        imports="from trl import SFTTrainer; import transformers.models.llama.modeling_llama",
        simulated=True,
    ),
    Program(
        "trainer",
        "python fine_tune.py",
        {
            "bf16-no-padding": Variant(edits={"max_steps=": "bf16=True, max_steps=", 'padding="max_length", ': ""}),
            "bf16-one-worker": Variant(
                edits={"max_steps=": "bf16=True, dataloader_num_workers=1, max_steps="},
                rules=("fp32_without_tensor_cores+loader_starvation",),
            ),
            "bf16": Variant(edits={"max_steps=": "bf16=True, max_steps="}, rules=("fp32_without_tensor_cores",)),
        },
        simulated=True,
    ),
    Program(
        "ultralytics",
        "python yolo.py",
        {
            # It leaves one core idle, and ignores its own channels_last setting on a CPU.
            "all-cores-channels-last": Variant(edits={"model.train(": f"{YOLO_CORES}{YOLO_LAYOUT}model.train("}),
            "two-workers": Variant(edits={"epochs=": "workers=2, epochs="}),  # It ignores this on a CPU.
            "forced-workers": Variant(edits={"model = ": f"{FORCED_WORKERS}model = "}, rules=("loader_starvation",)),
            "kept-threads": Variant(edits={"model = ": f"{KEPT_THREADS}model = "}, rules=("idle_cores",)),
        },
        imports=f"{DYNAMO}, torchvision, matplotlib.pyplot, polars, ultralytics.models.yolo",
    ),
    Program(
        "chemprop",
        "chemprop train --data-path data/molecules.csv --output-dir out --epochs 4",
        {
            "one-worker": Variant("--num-workers 1"),
            "bfloat16": Variant(environment={"PL_TRAINER_PRECISION": "bf16-mixed"}, rules=("fp32_on_cpus",)),
            "fast-features-keep-memory": Variant("--use-cuikmolmaker-featurization", environment=KEEP_MEMORY),
        },
        imports=DYNAMO,
    ),
    Program(
        "deepxde",
        "python pinn.py",
        {
            "one-thread": Variant(environment=ONE_THREAD, rules=("spinning_threads",)),
            "fused": Variant(edits={"model = ": f"{FUSED_ADAM}model = "}, trials=("fused optimizer",)),
        },
        imports=DYNAMO,
    ),
    Program(
        "stable-baselines3",
        "python ppo.py",
        {
            "eight-envs-one-thread": Variant(edits=EIGHT_ENVS, environment=ONE_THREAD),
            "eight-envs": Variant(edits=EIGHT_ENVS, rules=("alternating_phases",)),
            "fused": Variant(
                edits={
                    '"CartPole-v1"': '"CartPole-v1", policy_kwargs={"optimizer_kwargs": {"fused": True, "eps": 1e-5}}'
                },
                trials=("fused optimizer",),
            ),
        },
        imports=DYNAMO,
    ),
    Program(
        "sentence-transformers",
        "python embed.py",
        {
            "batch-64-keep-memory": Variant(
                edits={"encode(sentences": "encode(sentences, batch_size=64"}, environment=KEEP_MEMORY
            ),
            "bfloat16": Variant(
                edits={
                    "print(model.encode(": "import torch\nwith torch.autocast('cpu', torch.bfloat16):\n    print(model.encode("
                },
                rules=("fp32_on_cpus",),
            ),
        },
    ),
    Program(
        "pykeen",
        "python link_prediction.py",
        {
            "lean-loop": Variant(
                edits={
                    "epochs=": "optimizer_kwargs={'fused': True}, training_kwargs={'use_tqdm_batch': False}, epochs="
                },
                environment=ONE_THREAD,
            ),
            "frozen-one-thread-fused": Variant(
                edits={
                    "result = ": "import gc\ngc.freeze()\ngc.set_threshold(100_000)\nresult = ",
                    "epochs=": "optimizer_kwargs={'fused': True}, epochs=",
                },
                environment=ONE_THREAD,
                trials=("rare garbage collections + threads=1 + fused optimizer",),
            ),
            # The call is inside the library, so it cannot simply be deleted.
            "no-collect": Variant(
                edits={"result = ": "import gc\ngc.collect = lambda: 0\nresult = "}, rules=("garbage_collection",)
            ),
        },
        imports=DYNAMO,
    ),
    Program(
        "pipeline",
        "python sentiment.py",
        {
            "batched": Variant(edits={"classifier(sentences": "classifier(sentences, batch_size=64"}),
            "batch-32": Variant(
                edits={"classifier(sentences": "classifier(sentences, batch_size=32"}, rules=("one_at_a_time",)
            ),
        },
        simulated=True,
    ),
    Program(
        "tabnet",
        "python tabular.py",
        {
            "fused-keep-memory": Variant(
                edits={"Classifier()": "Classifier(optimizer_params={'lr': 2e-2, 'fused': True})"},
                environment=KEEP_MEMORY,
            ),
            "whole-batches": Variant(edits={"model = ": f"{TABNET_BATCHES}model = "}, environment=KEEP_MEMORY),
            "only-whole-batches": Variant(
                edits={"model = ": f"{TABNET_BATCHES}model = "}, rules=("loader_starvation",)
            ),
            "one-thread": Variant(environment=ONE_THREAD, rules=("spinning_threads",)),
            "evaluate-a-sample": Variant(edits={"x[40_000:], y[40_000:]": "x[48_000:], y[48_000:]"}, rules=("pauses",)),
        },
        imports=DYNAMO,
    ),
    Program(
        "torch-geometric",
        "python gcn.py",
        {
            "cached": Variant(
                edits=CACHED,
                environment=KEEP_MEMORY,
            ),
            "only-cached": Variant(edits=CACHED, rules=("repeated_work",)),
            "cached-sparse": Variant(edits=CACHED | SPARSE, environment=KEEP_MEMORY),
            "keep-memory": Variant(
                environment={"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "4000000000"},
                rules=("page_faults",),
                trials=("keep freed memory",),
            ),
        },
        imports=DYNAMO,
    ),
    Program(
        "skorch",
        "python estimator.py",
        {
            "whole-batches": Variant(
                edits={"net.fit(": f"{WHOLE_BATCHES}net.fit("},
                environment=ONE_THREAD,
            ),
            "batch-512": Variant(edits={"lr=0.1,": "lr=0.1, batch_size=512,"}, rules=("small_batch",)),
            "only-whole-batches": Variant(edits={"net.fit(": f"{WHOLE_BATCHES}net.fit("}, rules=("loader_starvation",)),
            "one-thread": Variant(environment=ONE_THREAD, rules=("spinning_threads",), trials=("threads=1",)),
        },
        imports=DYNAMO,
    ),
]
