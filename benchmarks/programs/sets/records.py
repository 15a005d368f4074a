"""Libraries for text, tables and time series."""

from programs.table import DYNAMO, KEEP_MEMORY, Program, Variant

# The transformed series are kept, and windows are still drawn afresh.
CACHE = {"estimator.train(train)": "estimator.train(train, cache_data=True)"}
# The same number of windows in half the steps. The error stays within 1%.
TUNED_DEEPAR = {
    '{"max_epochs": 4}': '{"max_epochs": 4, "enable_progress_bar": False}',
    'freq="h", prediction_length=24,': 'freq="h", prediction_length=24, batch_size=64, num_batches_per_epoch=25,',
}

FUSED_DEEPHIT = {"tt.optim.Adam(0.01)": "torch.optim.Adam(net.parameters(), 0.01, fused=True)"}

ARRAYS = {"DataGenerator(log, clicked)": "DataGenerator({k: v.to_numpy() for k, v in log.items()}, clicked.to_numpy())"}
FUSED_DEEPFM = {"n_epoch=2)": 'n_epoch=2, optimizer_params={"lr": 1e-3, "weight_decay": 1e-5, "fused": True})'}
WHOLE_BATCHES = {
    "mlp = {": """def whole(loader):
    loader.dataset.indices = np.array(loader.dataset.indices)
    return torch.utils.data.DataLoader(Whole(loader.dataset), sampler=loader.batch_sampler, batch_size=None)
class Whole:
    def __init__(self, part):
        self.part = part
    def __getitem__(self, rows):
        return self.part.dataset[self.part.indices[rows]]
train, val, test = map(whole, (train, val, test))
mlp = {"""
}

BATCH_128 = {"phrases = extractor": 'extractor.model.encode_kwargs["batch_size"] = 128\nphrases = extractor'}
# The library sorts by characters. Grouping by tokens leaves the short phrases no padding.
BY_TOKENS = {
    "phrases = extractor": """import numpy as np
encoder = extractor.model.embedding_model
def embed(texts):
    texts = np.array(texts, dtype=object)
    lengths = np.array([len(ids) for ids in encoder.tokenizer(list(texts), truncation=True)["input_ids"]])
    groups = np.where(lengths < 32, lengths, 32 + lengths // 16)
    out = np.empty((len(texts), 384), "float32")
    for group in np.unique(groups):
        rows = groups == group
        out[rows] = encoder.encode(list(texts[rows]), batch_size=max(1, 1536 // int(lengths[rows].max())))
    return out
extractor.model.embed = embed
phrases = extractor"""
}

# The simulated GPU computes no values, so quality is unchecked.
BF16 = {'output_dir="out"': 'output_dir="out", bf16=True'}
PAD_BY_BATCH = {'padding="max_length", ': ""}
BATCH_32 = {"TrainingArguments(": "TrainingArguments(per_device_train_batch_size=32, "}

PROGRAMS = [
    Program(
        "deepar",
        "python deepar_load.py",
        {
            "cache": Variant(edits=CACHE, rules=("host_code",)),
            "cache-no-bar-batch-64-keep-memory": Variant(edits=CACHE | TUNED_DEEPAR, environment=KEEP_MEMORY),
        },
        imports=DYNAMO,
    ),
    Program(
        "deephit",
        "python deephit_survival.py",
        {
            "fused": Variant(edits=FUSED_DEEPHIT, rules=("unfused_optimizer",)),
            "batch-1024": Variant(edits={"batch_size=256": "batch_size=1024"}, rules=("small_batch",)),
            "fused-batch-512": Variant(edits=FUSED_DEEPHIT | {"batch_size=256": "batch_size=512"}),
        },
        imports=DYNAMO,
    ),
    Program(
        "deepfm",
        "python deepfm_clicks.py",
        {
            "fused": Variant(edits=FUSED_DEEPFM, rules=("unfused_optimizer",)),
            "arrays": Variant(edits=ARRAYS, rules=("loader_starvation",)),
            "whole-batches-fused": Variant(
                edits=ARRAYS | FUSED_DEEPFM | WHOLE_BATCHES, rules=("loader_starvation+unfused_optimizer",)
            ),
        },
        imports=DYNAMO,
    ),
    Program(
        "keybert",
        "python keybert_phrases.py",
        {
            "batch-128": Variant(edits=BATCH_128, rules=("small_batch",)),
            "by-tokens-keep-memory": Variant(edits=BY_TOKENS, environment=KEEP_MEMORY),
        },
    ),
    Program(
        "bert",
        "python bert_finetune.py",
        {
            "bf16": Variant(edits=BF16, rules=("fp32_without_tensor_cores",)),
            "bf16-pad-by-batch": Variant(edits=BF16 | PAD_BY_BATCH, rules=("fp32_without_tensor_cores+padding",)),
            "bf16-pad-by-batch-32": Variant(edits=BF16 | PAD_BY_BATCH | BATCH_32),
        },
        imports=DYNAMO,
        simulated=True,
    ),
]
