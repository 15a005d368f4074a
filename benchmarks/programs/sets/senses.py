"""Libraries for images, video and sound."""

from programs.table import DYNAMO, Program, Variant

FROZEN = {"pretrained=True).eval()": "pretrained=True).eval().requires_grad_(False)"}
CHANNELS_LAST = {"normalize = {": "net = net.to(memory_format=torch.channels_last)\nnormalize = {"}

# Both give the same timestamps.
ALL_RECORDINGS = {
    "found = [get_speech_timestamps(audio, model, return_seconds=True) for audio in recordings]": """\
from silero_vad import get_speech_timestamps_from_probs
with torch.no_grad():
    rows = model.audio_forward(torch.nn.utils.rnn.pad_sequence(recordings, batch_first=True), 16000)
found = [
    get_speech_timestamps_from_probs(
        row[: -(-len(audio) // 512)].tolist(), return_seconds=True, audio_length_samples=len(audio))
    for row, audio in zip(rows, recordings)
]"""
}
ONNX_SEQUENCE = {
    "model = load_silero_vad()": """\
from silero_vad import get_speech_timestamps_sequence as get_speech_timestamps
model = load_silero_vad(sequence=True)"""
}

FUSED = {'output_dir="vae"': 'output_dir="vae", optimizer_params={"fused": True}'}
# With four times the learning rate, the last loss is as good.
BATCH_256 = {"BaseTrainerConfig(": "BaseTrainerConfig(per_device_train_batch_size=256, learning_rate=4e-4, "}

# The simulated GPU computes no values, so the quality in fp16 is unchecked.
NO_GRAD = {'Path("flow").mkdir()': 'Path("flow").mkdir()\nimport torch\ntorch.set_grad_enabled(False)'}
EACH_PAIR = """for index, pair in enumerate(itertools.pairwise(frames)):
    first, second = prepare(*pair)
    flow = model(first.to(device), second.to(device))[-1][0]
    write_jpeg(flow_to_image(flow).cpu(), f"flow/{index}.jpg")"""
EIGHT_PAIRS = {
    EACH_PAIR: """for start in range(0, len(frames) - 1, 8):
    pairs = [prepare(*pair) for pair in zip(frames[start : start + 8], frames[start + 1 :])]
    flows = model(*(torch.cat(each).to(device) for each in zip(*pairs)))[-1]
    for index, flow in enumerate(flows, start):
        write_jpeg(flow_to_image(flow).cpu(), f"flow/{index}.jpg")"""
}
# RAFT upsamples after each of its 12 updates, and only the last is used.
TUNED_FLOW = {
    "import itertools": "import torch",
    "raft_large().to(device)": "raft_large().to(device, memory_format=torch.channels_last)",
    "normalize = Raft": """from torchvision.models.optical_flow import raft
upsample, masks = raft.upsample_flow, model.mask_predictor
masks.forward, predict_mask = (lambda hidden: hidden), masks.forward
raft.upsample_flow = lambda flow, up_mask: (flow, up_mask)
model.register_forward_hook(lambda _, __, out: [upsample(out[-1][0], predict_mask(out[-1][1]))])
normalize = Raft""",
    EACH_PAIR: """from concurrent.futures import ThreadPoolExecutor
with ThreadPoolExecutor(1) as pool:
    for start in range(0, len(frames) - 1, 6):
        clip = torch.cat(frames[start : start + 7]).to(device)
        with torch.autocast("cuda", torch.float16):
            flows = model(*prepare(clip[:-1], clip[1:]))[-1].float()
        for index, flow in enumerate(flows, start):
            pool.submit(write_jpeg, flow_to_image(flow).cpu(), f"flow/{index}.jpg")""",
}

PERSISTENT = {"pin_memory=True": "pin_memory=True, persistent_workers=True"}
DECODE_ONCE = {
    "loader = DataLoader(": """\
photos.loader = {file: photos.loader(file) for file, _ in photos.samples}.__getitem__
loader = DataLoader("""
}
# The same random crops and flips, made on the GPU from photos that were decoded once.
AUGMENT_ON_GPU = {
    "loader = DataLoader(photos, batch_size=32, shuffle=True, num_workers=2, pin_memory=True)": """\
from torchvision.io import decode_image
mean, std = 255 * torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).view(2, 3, 1, 1).cuda()
photos.loader = {file: decode_image(file, "RGB").cuda().float() for file, _ in photos.samples}.__getitem__
photos.transform = transforms.Compose(augment.transforms[:2])
loader = DataLoader(photos, batch_size=32, shuffle=True)""",
    "images.cuda(), labels.cuda()": "(images - mean) / std, labels.cuda(non_blocking=True)",
    "total += loss.item()": "total += loss.detach()",
}

PROGRAMS = [
    Program(
        "foolbox",
        "python pgd_robustness.py",
        {
            "frozen": Variant(edits=FROZEN, rules=("unused_gradients",)),
            "frozen-channels-last": Variant(edits=FROZEN | CHANNELS_LAST, rules=("unused_gradients+channels_first",)),
        },
    ),
    Program(
        "silero",
        "python voice_activity.py",
        {
            "batched": Variant(edits=ALL_RECORDINGS, rules=("one_at_a_time",)),
            "onnx-sequence": Variant(edits=ONNX_SEQUENCE),
        },
    ),
    Program(
        "pythae",
        "python vae_digits.py",
        {
            "fused": Variant(edits=FUSED, rules=("unfused_optimizer",)),
            "fused-batch-256": Variant(edits=FUSED | BATCH_256, rules=("unfused_optimizer+small_batch",)),
        },
        imports=DYNAMO,
    ),
    Program(
        "raft",
        "python optical_flow.py",
        {
            "no-grad": Variant(edits=NO_GRAD, rules=("unused_gradients",)),
            "no-grad-batch-8": Variant(edits=NO_GRAD | EIGHT_PAIRS, rules=("unused_gradients+one_at_a_time",)),
            "half-batch-6-tuned": Variant(edits=NO_GRAD | TUNED_FLOW),
        },
        simulated=True,
    ),
    Program(
        "pruning",
        "python prune_resnet.py",
        {
            "persistent-decode-once": Variant(edits=PERSISTENT | DECODE_ONCE, rules=("too_few_cpus+worker_restarts",)),
            "batch-64": Variant(edits={"batch_size=32": "batch_size=64"}, rules=("small_batch",)),
            "augment-on-gpu": Variant(edits=AUGMENT_ON_GPU),
        },
        imports=DYNAMO,
        simulated=True,
    ),
]
