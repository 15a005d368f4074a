"""More known programs: chemistry, speech, diffusion, attribution, evaluation and optimisation."""

from programs.table import DYNAMO, KEEP_MEMORY, ONE_THREAD, Program, Variant

LAYOUT = "model.to(memory_format=torch.channels_last)\n"
BFLOAT16 = 'torch.autocast("cpu", torch.bfloat16)'
EXPLAIN_LEAN = {"explainer = ": f"import torch\nmodel.requires_grad_(False)\n{LAYOUT}explainer = "}
UNET_BFLOAT16 = {"model(images)": f"{BFLOAT16}(model)(images).float()"}
UNET_LAYOUT = {"criterion = ": f"{LAYOUT}criterion = "}
SAMPLE_LAYOUT = {"sampler = ": "unet.to(memory_format=torch.channels_last)\nsampler = "}
SAMPLE_BFLOAT16 = {"sampler(num": f"with {BFLOAT16}, torch.no_grad():\n    sampler(num"}
CLIP_BATCHES = {
    "for clip in clips:": "for start in range(0, len(clips), 8):",
    "soundfile.read(clip)[0]": "[soundfile.read(clip)[0] for clip in clips[start : start + 8]]",
}
CLIP_BFLOAT16 = {"clips = ": "model.bfloat16()\nclips = ", "generate(features)": "generate(features.bfloat16())"}
CHUNKS = {"target=label": "target=label, internal_batch_size=10"}
# Each fit starts from the last one's hyperparameters.
WARM_START = {
    "for trial": "fitted = {}\nfor trial",
    "    fit_gpytorch_mll(": "    model.load_state_dict(model.state_dict() | fitted)\n    fit_gpytorch_mll(",
    "    promise = ": "    fitted = dict(model.named_parameters())\n    promise = ",
}
UNCHECKED = {
    "experiment = ": "import gc\ngc.freeze()\ntorch.distributions.Distribution.set_default_validate_args(False)\nexperiment = "
}
ONE_WORKER = {"train=True": "train=True, num_workers=1, persistent_workers=True"}
NO_BAR = {"max_epochs=": "enable_progress_bar=False, max_epochs="}

PROGRAMS = [
    Program(
        "mace",
        "mace_run_train --name ethanol --train_file data/ethanol.xyz --E0s average --max_num_epochs 2",
        {
            "float32-keep-memory": Variant("--default_dtype float32", environment=KEEP_MEMORY),
            "float32": Variant("--default_dtype float32", rules=("double_precision",)),
            "keep-memory": Variant(environment=KEEP_MEMORY, rules=("page_faults",)),
        },
        imports=DYNAMO,
    ),
    Program(
        "lm-eval",
        "lm_eval --model hf --model_args pretrained=HuggingFaceTB/SmolLM2-135M-Instruct --device cpu"
        " --include_path data/quiz --tasks quiz --limit 40",
        {
            "batch-16-keep-memory": Variant("--batch_size 16", environment=KEEP_MEMORY),
            "float32": Variant("--model_args dtype=float32", rules=("emulated_precision",)),
            "batch-16": Variant("--batch_size 16"),
            "batch-32": Variant("--batch_size 32", rules=("one_at_a_time",)),
        },
        imports="import lm_eval.evaluator, lm_eval.models.huggingface, datasets, transformers.models.llama.modeling_llama",
    ),
    Program(
        "botorch",
        "python bayes_opt.py",
        {
            "one-thread": Variant(environment=ONE_THREAD, rules=("spinning_threads",)),
            "float32": Variant(edits={"torch.double": "torch.float"}, rules=("double_precision",)),
            "warm-start": Variant(edits=WARM_START),
            "frozen-unchecked": Variant(edits=UNCHECKED),
        },
    ),
    Program(
        "captum",
        "python attribute.py",
        {
            # bfloat16 is faster still, but moves the attributions' sums by up to 10%.
            "chunks-channels-last-keep-memory": Variant(edits=EXPLAIN_LEAN | CHUNKS, environment=KEEP_MEMORY),
            "keep-memory": Variant(environment=KEEP_MEMORY, rules=("page_faults",)),
            "channels-last": Variant(
                edits={"explainer = ": f"import torch\n{LAYOUT}explainer = "}, rules=("channels_first",)
            ),
        },
    ),
    Program(
        "unet",
        "python masks.py",
        {
            "bfloat16-channels-last-fused-keep-memory": Variant(
                edits=UNET_BFLOAT16 | UNET_LAYOUT | {"2e-4": "2e-4, fused=True"},
                environment=KEEP_MEMORY,
            ),
            "bfloat16": Variant(edits=UNET_BFLOAT16, rules=("fp32_on_cpus",)),
            "bfloat16-channels-last": Variant(
                edits=UNET_BFLOAT16 | UNET_LAYOUT, rules=("fp32_on_cpus+channels_first",)
            ),
            "channels-last": Variant(edits=UNET_LAYOUT, rules=("channels_first",)),
        },
        imports=DYNAMO,
    ),
    Program(
        "diffusers",
        "python diffusion.py",
        {
            "bfloat16-channels-last": Variant(edits=SAMPLE_BFLOAT16 | SAMPLE_LAYOUT),
            "bfloat16": Variant(edits=SAMPLE_BFLOAT16, rules=("fp32_on_cpus",)),
            "channels-last": Variant(edits=SAMPLE_LAYOUT, rules=("channels_first",)),
        },
    ),
    Program(
        "tft",
        "python fusion_transformer.py",
        {
            "one-worker-one-thread-no-bar": Variant(edits=ONE_WORKER | NO_BAR, environment=ONE_THREAD),
            "one-thread": Variant(environment=ONE_THREAD),
            "two-workers": Variant(
                edits={"train=True": "train=True, num_workers=2, persistent_workers=True"}, rules=("loader_starvation",)
            ),
            "no-bar": Variant(edits=NO_BAR),
        },
        imports=DYNAMO,
    ),
    Program(
        "whisper",
        "python transcribe.py",
        {
            "batch-8-bfloat16-keep-memory": Variant(edits=CLIP_BATCHES | CLIP_BFLOAT16, environment=KEEP_MEMORY),
            "batch-8": Variant(edits=CLIP_BATCHES),
            "batch-32": Variant(
                edits={old: new.replace("8", "32") for old, new in CLIP_BATCHES.items()}, rules=("one_at_a_time",)
            ),
            "bfloat16": Variant(edits=CLIP_BFLOAT16),
        },
    ),
]
