"""Fits laplace-torch's default approximation to a digit classifier and tunes its prior by grid search."""

import torch
from laplace import Laplace
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
shapes = nn.functional.interpolate(torch.randn(10, 1, 7, 7), size=28, mode="bilinear")


def digits(count):
    labels = torch.randint(10, (count,))
    return TensorDataset(0.4 * shapes[labels] + torch.randn(count, 1, 28, 28), labels)


train_loader = DataLoader(digits(10000), batch_size=128, shuffle=True)
val_loader = DataLoader(digits(1000), batch_size=128)
test_loader = DataLoader(digits(2000), batch_size=128)

model = nn.Sequential(
    nn.Conv2d(1, 6, 5),
    nn.ReLU(),
    nn.MaxPool2d(2),
    nn.Conv2d(6, 16, 5),
    nn.ReLU(),
    nn.MaxPool2d(2),
    nn.Flatten(),
    nn.Linear(256, 120),
    nn.ReLU(),
    nn.Linear(120, 84),
    nn.ReLU(),
    nn.Linear(84, 10),
)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
for _ in range(2):
    for images, labels in train_loader:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
model.eval()

posterior = Laplace(model, "classification")
posterior.fit(train_loader)
posterior.optimize_prior_precision(method="gridsearch", pred_type="glm", link_approx="probit", val_loader=val_loader)

chances = torch.cat([posterior(images, pred_type="glm", link_approx="probit") for images, _ in test_loader])
truth = test_loader.dataset.tensors[1]
print("prior precision", posterior.prior_precision.item())
print("accuracy", (chances.argmax(1) == truth).float().mean().item())
print("NLL", nn.functional.nll_loss(chances.log(), truth).item())
