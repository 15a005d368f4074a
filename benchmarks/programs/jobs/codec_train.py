"""Trains CompressAI's factorized-prior image codec on photo crops on a GPU, with the settings of its training example."""

import shutil
from pathlib import Path

import torch
from compressai.datasets import ImageFolder
from compressai.losses import RateDistortionLoss
from compressai.optimizers import net_aux_optimizer
from compressai.zoo import image_models
from torch.utils.data import DataLoader
from torchvision import transforms

EPOCHS = 10
for split in ("train", "val"):
    Path("flat", split).mkdir(parents=True)
    for photo in Path("data/photos", split).glob("*/*.jpg"):
        shutil.copy(photo, Path("flat", split, f"{photo.parent.name}-{photo.name}"))


def loader(split, crop, size):
    photos = ImageFolder("flat", split=split, transform=transforms.Compose([crop, transforms.ToTensor()]))
    return DataLoader(photos, batch_size=size, shuffle=split == "train", num_workers=4, pin_memory=True)


train = loader("train", transforms.RandomCrop(256), 16)
test = loader("val", transforms.CenterCrop(256), 64)
codec = image_models["bmshj2018-factorized"](quality=3).to("cuda")
optimizers = net_aux_optimizer(codec, {"net": {"type": "Adam", "lr": 1e-4}, "aux": {"type": "Adam", "lr": 1e-3}})
main, aux = optimizers["net"], optimizers["aux"]
schedule = torch.optim.lr_scheduler.ReduceLROnPlateau(main, "min")
criterion = RateDistortionLoss(lmbda=0.01)

for epoch in range(EPOCHS):
    codec.train()
    for step, batch in enumerate(train):
        batch = batch.to("cuda")
        main.zero_grad()
        aux.zero_grad()
        losses = criterion(codec(batch), batch)
        losses["loss"].backward()
        torch.nn.utils.clip_grad_norm_(codec.parameters(), 1.0)
        main.step()
        codec.aux_loss().backward()
        aux.step()
        if step % 10 == 0:
            print(epoch, step, {name: round(value.item(), 3) for name, value in losses.items()})
    codec.eval()
    total = 0
    with torch.no_grad():
        for batch in test:
            batch = batch.to("cuda")
            total += criterion(codec(batch), batch)["loss"]
    schedule.step(total / len(test))
    state = {"codec": codec.state_dict(), "main": main.state_dict(), "aux": aux.state_dict(), "epoch": epoch}
    torch.save(state, "checkpoint.pth.tar")
