"""More known programs: anomalies, detection, speakers, diffusion and speech."""

from programs.table import DYNAMO, KEEP_MEMORY, Program, Variant

NO_WORKERS = {'    normal_test_dir="val/a",\n': '    normal_test_dir="val/a",\n    num_workers=0,\n'}
# The backbone is frozen and in eval mode, so the batch size does not change the features.
SMALL_BATCH = {'    name="photos",\n': '    name="photos",\n    train_batch_size=8,\n    eval_batch_size=8,\n'}
# The same mean and covariance, from one batched product in place of a loop over 4096 positions.
BATCHED_COVARIANCE = {
    "engine = Engine()\n": """import torch
model.model.feature_extractor.to(memory_format=torch.channels_last)
def fit_gaussian(embedding, gaussian=model.model.gaussian):
    vectors = embedding.flatten(2)
    gaussian.mean = vectors.mean(0)
    centred = (vectors - gaussian.mean).permute(2, 0, 1).contiguous()
    covariance = torch.bmm(centred.mT, centred).div_(len(vectors) - 1)
    covariance.diagonal(dim1=1, dim2=2).add_(0.01 + 1e-5)
    gaussian.inv_covariance = torch.linalg.inv(covariance)
    return [gaussian.mean, gaussian.inv_covariance]
model.model.gaussian.fit = fit_gaussian
engine = Engine()
"""
}

DETECT = "found = detector(paths)\n"
DETR_LAST = "import torch\ndetector.model.to(memory_format=torch.channels_last)\n"
# Folds each frozen batch norm into the convolution before it: the same function, up to rounding.
DETR_FOLD = """import torch
from torch.nn.utils.fusion import fuse_conv_bn_weights
for parent in list(detector.model.modules()):
    children = list(parent.named_children())
    for (_, conv), (name, norm) in zip(children, children[1:]):
        if isinstance(conv, torch.nn.Conv2d) and "FrozenBatchNorm" in type(norm).__name__:
            conv.weight, conv.bias = fuse_conv_bn_weights(
                conv.weight, conv.bias, norm.running_mean, norm.running_var, 1e-5, norm.weight, norm.bias
            )
            setattr(parent, name, torch.nn.Identity())
"""

FUSED_ADAM = {"lr=1e-3)": "lr=1e-3, fused=True)"}
# SpeechBrain keeps (batch, time, channel) and transposes around each layer. These run the same convolutions and
# batch norms as channels-last 2-D ones, with no copies: the same function, up to rounding.
TIME_MAJOR = {
    "brain = SpeakerBrain(": """def as_image(x):
    return x.unsqueeze(2).contiguous(memory_format=torch.channels_last)
def convolve(x, c):
    return torch.conv2d(as_image(x), c.weight.unsqueeze(2), c.bias, dilation=(1, c.dilation[0])).squeeze(2)
def normalize(x, n):
    return n(x.reshape(-1, x.shape[-1])).view(x.shape)
for block in modules["embed"].blocks:
    if isinstance(block, sb.nnet.CNN.Conv1d):
        block.conv.forward = lambda x, c=block.conv: convolve(x, c)
    if isinstance(block, sb.nnet.normalization.BatchNorm1d):
        block.forward = lambda x, n=block.norm: normalize(x, n)
brain = SpeakerBrain("""
}

# The same 64 images an update; the U-Net has no batch statistics.
ONE_BATCH = {"train_batch_size=32": "train_batch_size=64", "accumulate_every=2": "accumulate_every=1"}
PERSISTENT = """import torch
from denoising_diffusion_pytorch.denoising_diffusion_pytorch import cycle
loader = torch.utils.data.DataLoader(
    trainer.ds, trainer.batch_size, shuffle=True, pin_memory=True, num_workers=2, persistent_workers=True
)
trainer.dl = cycle(trainer.accelerator.prepare(loader))
"""
TUNED = """torch.backends.cudnn.benchmark = True
fused = torch.optim.Adam(diffusion.parameters(), lr=8e-5, betas=(0.9, 0.99), fused=True)
trainer.opt = trainer.accelerator.prepare(fused)
"""
TRAIN = "trainer.train()"

# Half precision can flip a near tie between letters; the simulated GPU has no values to check.
HALF = {'960h").to("cuda")': '960h").to("cuda").half()', 'values.to("cuda")': 'values.to("cuda").half()'}
# This model takes no attention mask, so padding moves its output a little; sorting by length keeps padding tiny.
SORTED_BATCHES = {
    "texts = []\nfor path, frames in utterances:\n": """texts = []
lengths = {clip: soundfile.info(clip).frames for clip in clips}
order = sorted(range(len(utterances)), key=lambda i: min(utterances[i][1], lengths[utterances[i][0]]))
def load(chosen):
    audio = [soundfile.read(utterances[i][0], frames=utterances[i][1], dtype="float32")[0] for i in chosen]
    return processor(audio, sampling_rate=16000, return_tensors="pt", padding="longest")
for inputs in torch.utils.data.DataLoader(order, batch_size=8, collate_fn=load, num_workers=0):
""",
    '    audio = soundfile.read(path, frames=frames, dtype="float32")[0]\n'
    '    inputs = processor(audio, sampling_rate=16000, return_tensors="pt", padding="longest")\n': "",
    'Path("transcripts.txt")': 'texts = [text for _, text in sorted(zip(order, texts))]\nPath("transcripts.txt")',
}
WITH_WORKERS = {old: new.replace("num_workers=0", "num_workers=2") for old, new in SORTED_BATCHES.items()}

SIXTEEN = {old: new.replace("batch_size=8", "batch_size=16") for old, new in WITH_WORKERS.items()}

PROGRAMS = [
    Program(
        "anomalib",
        "python padim_folder.py",
        {
            "no-workers-batch-8-keep-memory": Variant(edits=NO_WORKERS | SMALL_BATCH, environment=KEEP_MEMORY),
            "batched-covariance": Variant(edits=NO_WORKERS | SMALL_BATCH | BATCHED_COVARIANCE, environment=KEEP_MEMORY),
            "evaluate-64": Variant(edits={'"photos",': '"photos", eval_batch_size=64,'}, rules=("after_last_step",)),
        },
        imports=DYNAMO,
    ),
    Program(
        "detr",
        "python detect_photos.py",
        {
            "channels-last": Variant(edits={DETECT: DETR_LAST + DETECT}, rules=("channels_first",)),
            "keep-memory": Variant(environment=KEEP_MEMORY, rules=("page_faults",)),
            "channels-last-keep-memory": Variant(
                edits={DETECT: DETR_LAST + DETECT}, environment=KEEP_MEMORY, rules=("channels_first+page_faults",)
            ),
            "folded-norms": Variant(edits={DETECT: DETR_FOLD + DETR_LAST + DETECT}, environment=KEEP_MEMORY),
        },
        imports=f"{DYNAMO}, timm, transformers.models.detr.modeling_detr",
    ),
    Program(
        "speechbrain",
        "python speaker_id.py",
        {
            "keep-memory": Variant(environment=KEEP_MEMORY, rules=("page_faults",)),
            "time-major": Variant(edits=FUSED_ADAM | TIME_MAJOR, environment=KEEP_MEMORY),
        },
        imports=DYNAMO,
    ),
    # The simulated GPU cannot run torch.compile, which is the first advice here.
    Program(
        "ddpm",
        "python train_ddpm.py",
        {
            "one-batch": Variant(edits=ONE_BATCH, rules=("small_batch",)),
            "persistent-workers": Variant(edits={TRAIN: PERSISTENT + TRAIN}, rules=("worker_restarts",)),
            "persistent-workers-benchmark-fused": Variant(edits={TRAIN: PERSISTENT + TUNED + TRAIN}),
        },
        imports=DYNAMO,
        simulated=True,
    ),
    Program(
        "wav2vec2",
        "python transcribe_ctc.py",
        {
            "sorted-batch-8": Variant(edits=SORTED_BATCHES, rules=("small_batch", "one_at_a_time")),
            "sorted-batch-8-workers": Variant(
                edits=WITH_WORKERS, rules=("small_batch+host_code", "one_at_a_time+host_code")
            ),
            "sorted-batch-16-workers-half": Variant(edits=SIXTEEN | HALF),
        },
        simulated=True,
    ),
]
