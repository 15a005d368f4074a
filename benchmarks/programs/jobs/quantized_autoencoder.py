"""Trains a small convolutional autoencoder with a vector-quantize-pytorch codebook, on the GPU."""

import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms
from vector_quantize_pytorch import VectorQuantize

IMAGES, EPOCHS = 15360, 6
torch.manual_seed(0)
pixels = torch.randint(256, (IMAGES, 28, 28), dtype=torch.uint8)
prepare = transforms.Compose([transforms.ToTensor(), transforms.Normalize((0.5,), (0.5,))])


class Clothes(Dataset):
    def __len__(self):
        return IMAGES

    def __getitem__(self, index):
        return prepare(Image.fromarray(pixels[index].numpy()))


def conv(inputs, outputs):
    return nn.Conv2d(inputs, outputs, 3, padding=1)


encoder = nn.Sequential(conv(1, 16), nn.MaxPool2d(2), nn.GELU(), conv(16, 32), nn.MaxPool2d(2))
codebook = VectorQuantize(dim=32, codebook_size=256, accept_image_fmap=True)
decoder = nn.Sequential(nn.Upsample(scale_factor=2), conv(32, 16), nn.GELU(), nn.Upsample(scale_factor=2), conv(16, 1))
model = nn.ModuleList([encoder, codebook, decoder]).cuda()
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4)
loader = DataLoader(Clothes(), batch_size=256, shuffle=True)

for epoch in range(EPOCHS):
    for images in loader:
        images = images.cuda()
        optimizer.zero_grad()
        codes, _, commitment = codebook(encoder(images))
        error = (decoder(codes).clamp(-1, 1) - images).abs().mean()
        (error + 10 * commitment).backward()
        optimizer.step()
        status = f"error {error.item():.3f}, commitment {commitment.item():.3f}"
    print(epoch, status)
