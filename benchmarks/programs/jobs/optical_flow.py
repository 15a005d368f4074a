"""Estimate the optical flow of a video with torchvision's RAFT, and save a picture of it for each frame."""

import itertools
from pathlib import Path

from torchvision.io import decode_image, write_jpeg
from torchvision.models.optical_flow import Raft_Large_Weights, raft_large
from torchvision.transforms.functional import resize
from torchvision.utils import flow_to_image

scene = resize(decode_image("data/photos/train/a/0.jpg"), [1080, 1920])
frames = [scene[None, :, i : i + 720, 2 * i : 2 * i + 1280] for i in range(181)]  # A camera pans at 720p.

device = "cuda"
model = raft_large().to(device).eval()  # Random weights do the same work.
normalize = Raft_Large_Weights.DEFAULT.transforms()


def prepare(*pair):
    return normalize(*(resize(frame, [520, 960], antialias=False) for frame in pair))


Path("flow").mkdir()
for index, pair in enumerate(itertools.pairwise(frames)):
    first, second = prepare(*pair)
    flow = model(first.to(device), second.to(device))[-1][0]
    write_jpeg(flow_to_image(flow).cpu(), f"flow/{index}.jpg")
print(len(list(Path("flow").iterdir())), "pictures")
