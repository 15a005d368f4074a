"""More known programs: the quick starts of libraries that have a training loop of their own."""

from programs.table import DYNAMO, KEEP_MEMORY, ONE_THREAD, Program, Variant

CHANNELS_LAST = {"criterion, dice =": "model.to(memory_format=torch.channels_last_3d)\ncriterion, dice ="}
AUTOCAST = {
    'loss = criterion(model(batch["image"]), batch["label"])': 'with torch.autocast("cpu"):\n'
    '            logits = model(batch["image"])\n'
    '        loss = criterion(logits.float(), batch["label"])'
}
IMPORT_TORCH = {"import scvi\n": "import scvi\nimport torch\n"}
# scvi has no option for a fused Adam, so its eps and weight decay are repeated here.
FUSED_PLAN = (
    'plan_kwargs=dict(optimizer="Custom", optimizer_creator=lambda weights: '
    "torch.optim.Adam(weights, {rate}, eps=0.01, weight_decay=1e-6, fused=True))"
)

PROGRAMS = [
    Program(
        "forecast",
        "python forecast.py",
        {
            # Nearly all of the time is matrix products. The gain needs a CPU with bfloat16 units.
            "bfloat16": Variant(
                edits={"max_steps=120": 'max_steps=120, precision="bf16-mixed"'}, rules=("fp32_on_cpus",)
            ),
        },
        imports=DYNAMO,
    ),
    Program(
        "gaussian-process",
        "python gaussian_process.py",
        {
            "keep-memory": Variant(environment=KEEP_MEMORY, rules=("page_faults",)),
            "huge-pages": Variant(environment={"THP_MEM_ALLOC_ENABLE": "1"}),
        },
        imports=DYNAMO,
    ),
    Program(
        "posterior",
        "python posterior.py",
        {
            # The higher rate makes up for the fewer steps: the validation loss stays the same.
            "larger-batch-one-thread": Variant(
                edits={"epochs=15": "epochs=15, training_batch_size=1000, learning_rate=2e-3"}, environment=ONE_THREAD
            ),
            "one-thread": Variant(environment=ONE_THREAD),
            "batch-800": Variant(edits={"epochs=15": "epochs=15, training_batch_size=800"}, rules=("small_batch",)),
        },
        imports=DYNAMO,
    ),
    Program(
        "recommend",
        "python recommend.py",
        {
            # Without the higher rate, a larger batch ends at a worse validation loss.
            "larger-batch": Variant(edits={'.csv")': '.csv", bs=1024)', "fine_tune(2)": "fine_tune(2, 2e-2)"}),
            "batch-256": Variant(edits={'.csv")': '.csv", bs=256)'}, rules=("small_batch",)),
        },
        imports=DYNAMO,
    ),
    Program(
        "segment",
        "python segment.py",
        {
            "bfloat16-channels-last-keep-memory": Variant(edits=CHANNELS_LAST | AUTOCAST, environment=KEEP_MEMORY),
            "keep-memory": Variant(environment=KEEP_MEMORY, rules=("page_faults",)),
            "channels-last-keep-memory": Variant(edits=CHANNELS_LAST, environment=KEEP_MEMORY),
        },
        imports=DYNAMO,
    ),
    Program(
        "single-cell",
        "python single_cell.py",
        {
            # The training loss is the same; the ELBO, whose KL term has little weight this early, is 2 to 3% worse.
            "larger-batch-fused-keep-memory": Variant(
                edits=IMPORT_TORCH | {"epochs=7": f"epochs=7, batch_size=512, {FUSED_PLAN.format(rate=4e-3)}"},
                environment=KEEP_MEMORY,
            ),
            "batch-512": Variant(edits={"epochs=7": "epochs=7, batch_size=512"}, rules=("small_batch",)),
            "fused-keep-memory": Variant(
                edits=IMPORT_TORCH | {"epochs=7": f"epochs=7, {FUSED_PLAN.format(rate=1e-3)}"}, environment=KEEP_MEMORY
            ),
        },
        imports=DYNAMO,
    ),
]
