"""PennyLane's tutorial on Torch layers: a two-qubit circuit between two linear layers learns the two moons."""

import pennylane as qml
import torch
from sklearn.datasets import make_moons

torch.manual_seed(42)
X, y = make_moons(n_samples=200, noise=0.1, random_state=42)
X, y = torch.tensor(X).float(), torch.tensor(y)
y_hot = torch.nn.functional.one_hot(y).float()

n_qubits, n_layers = 2, 6
dev = qml.device("default.qubit", wires=n_qubits)


@qml.qnode(dev)
def qnode(inputs, weights):
    qml.AngleEmbedding(inputs, wires=range(n_qubits))
    qml.BasicEntanglerLayers(weights, wires=range(n_qubits))
    return [qml.expval(qml.PauliZ(wires=i)) for i in range(n_qubits)]


qlayer = qml.qnn.TorchLayer(qnode, {"weights": (n_layers, n_qubits)})
model = torch.nn.Sequential(torch.nn.Linear(2, 2), qlayer, torch.nn.Linear(2, 2), torch.nn.Softmax(dim=1))
opt = torch.optim.SGD(model.parameters(), lr=0.2)
loss = torch.nn.L1Loss()
data_loader = torch.utils.data.DataLoader(list(zip(X, y_hot, strict=True)), batch_size=5, shuffle=True, drop_last=True)

for epoch in range(45):
    running_loss = 0
    for xs, ys in data_loader:
        opt.zero_grad()
        loss_evaluated = loss(model(xs), ys)
        loss_evaluated.backward()
        opt.step()
        running_loss += loss_evaluated
    print(f"Average loss over epoch {epoch + 1}: {running_loss / len(data_loader):.4f}")
print("accuracy", (model(X).argmax(1) == y).float().mean().item())
