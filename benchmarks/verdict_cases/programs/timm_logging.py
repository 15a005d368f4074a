"""timm trains a small ResNet. Planted: TensorBoard gets a histogram of each layer in every step."""

import timm
import torch
from planting import PLANTED, stopwatch
from torch.utils.tensorboard import SummaryWriter


def record(step, loss):
    writer.add_scalar("loss", loss.item(), step)
    if PLANTED or step == 0:
        for name, weight in model.named_parameters():
            if weight.ndim > 1:
                writer.add_histogram(name, weight, step)


torch.manual_seed(0)
model = timm.create_model("resnet10t", channels=(16, 32, 64, 96), num_classes=10)
optimizer = torch.optim.SGD(model.parameters(), 1e-2, momentum=0.9)
batches = zip(torch.randn(120, 16, 3, 32, 32), torch.randint(10, (120, 16)), strict=True)
with SummaryWriter("runs") as writer, stopwatch():
    for step, (images, labels) in enumerate(batches):
        loss = torch.nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        record(step, loss)
