"""Class-incremental learning with Avalanche: a slim ResNet-18 with replay on five splits of CIFAR-shaped images."""

import numpy as np
import torch
from avalanche.benchmarks import nc_benchmark
from avalanche.models import SlimResNet18
from avalanche.training import Replay
from PIL import Image
from torchvision import transforms

torch.manual_seed(0)
np.random.seed(0)
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")


class Pictures(torch.utils.data.Dataset):
    def __init__(self, count):
        self.data = np.random.randint(0, 256, (count, 32, 32, 3), dtype=np.uint8)
        self.targets = [i % 10 for i in range(count)]

    def __len__(self):
        return len(self.targets)

    def __getitem__(self, index):
        return Image.fromarray(self.data[index]), self.targets[index]


plain = [transforms.ToTensor(), transforms.Normalize((0.49, 0.48, 0.45), (0.20, 0.20, 0.20))]
augment = [transforms.RandomCrop(32, padding=4), transforms.RandomHorizontalFlip()]
benchmark = nc_benchmark(
    Pictures(15000),
    Pictures(3000),
    n_experiences=5,
    task_labels=False,
    seed=0,
    train_transform=transforms.Compose(augment + plain),
    eval_transform=transforms.Compose(plain),
)
model = SlimResNet18(nclasses=10)
strategy = Replay(
    model=model,
    optimizer=torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9),
    criterion=torch.nn.CrossEntropyLoss(),
    train_mb_size=32,
    train_epochs=1,
    eval_mb_size=32,
    device=device,
)
for experience in benchmark.train_stream:
    strategy.train(experience)
    strategy.eval(benchmark.test_stream)
