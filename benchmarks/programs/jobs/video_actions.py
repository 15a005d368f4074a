"""Torchvision's video classification example, with R(2+1)D on the GPU, applied to each clip of a decoded video."""

import torch
from torchvision.models.video import R2Plus1D_18_Weights, r2plus1d_18

torch.manual_seed(0)
CLIPS, FRAMES = 800, 16
video = torch.randint(256, (256, 240, 320, 3), dtype=torch.uint8).permute(0, 3, 1, 2)  # as a decoder gives it
starts = [index * 8 % (len(video) - FRAMES) for index in range(CLIPS)]

weights = R2Plus1D_18_Weights.DEFAULT  # for the transforms only: the checkpoint cannot be had offline
model = r2plus1d_18().cuda().eval()
preprocess = weights.transforms()

found = []
for start in starts:
    batch = preprocess(video[start : start + FRAMES]).unsqueeze(0).cuda()
    scores = model(batch).squeeze(0).softmax(0)
    best = scores.argmax().item()
    found.append((best, scores.max().item()))
print(len(found), "clips; the first:", found[0])
