"""Trains a DCGAN on a folder of photos on the GPU, with the settings of PyTorch's tutorial."""

import torch
from torch import nn
from torchvision import datasets, transforms, utils


def up(wide, narrow, stride=2, padding=1):
    return nn.ConvTranspose2d(wide, narrow, 4, stride, padding, bias=False), nn.BatchNorm2d(narrow), nn.ReLU(True)


def down(narrow, wide):
    return nn.Conv2d(narrow, wide, 4, 2, 1, bias=False), nn.BatchNorm2d(wide), nn.LeakyReLU(0.2, True)


def judged(pictures, truth):
    verdicts = critic(pictures).view(-1)
    loss = nn.functional.binary_cross_entropy(verdicts, torch.full_like(verdicts, truth))
    loss.backward()
    return loss, verdicts.mean().item()


torch.manual_seed(0)
steps = [transforms.Resize(64), transforms.CenterCrop(64), transforms.ToTensor(), transforms.Normalize(0.5, 0.5)]
photos = datasets.ImageFolder("data/photos/train", transforms.Compose(steps))
# The folder is listed several times over, in place of a larger one.
photos.samples *= 10
loader = torch.utils.data.DataLoader(photos, batch_size=128, shuffle=True, num_workers=2)

painter = nn.Sequential(*up(100, 512, 1, 0), *up(512, 256), *up(256, 128), *up(128, 64), up(64, 3)[0], nn.Tanh())
critic = nn.Sequential(*down(3, 64)[::2], *down(64, 128), *down(128, 256), *down(256, 512))
critic.extend([nn.Conv2d(512, 1, 4, bias=False), nn.Sigmoid()])
for layer in [*painter.cuda(), *critic.cuda()]:
    if hasattr(layer, "weight"):
        nn.init.normal_(layer.weight, float(isinstance(layer, nn.BatchNorm2d)), 0.02)
for_painter, for_critic = (torch.optim.Adam(net.parameters(), 2e-4, (0.5, 0.999)) for net in (painter, critic))

history = []
for epoch in range(8):
    for real, _ in loader:
        critic.zero_grad()
        on_real, real_score = judged(real.cuda(), 1)
        fake = painter(torch.randn(len(real), 100, 1, 1, device="cuda"))
        on_fake, fake_score = judged(fake.detach(), 0)
        for_critic.step()
        painter.zero_grad()
        fooled, _ = judged(fake, 1)
        for_painter.step()
        history.append(((on_real + on_fake).item(), fooled.item()))
    print(epoch, *history[-1], real_score, fake_score)
with torch.no_grad():
    utils.save_image(painter(torch.randn(64, 100, 1, 1, device="cuda")).cpu(), "samples.png", normalize=True)
