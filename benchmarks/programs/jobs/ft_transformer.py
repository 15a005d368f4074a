"""Trains the default FT-Transformer of rtdl_revisiting_models on a wide numeric table, on the GPU."""

import torch
import torch.nn.functional as F
from rtdl_revisiting_models import FTTransformer

ROWS, HELD_OUT, COLUMNS, EPOCHS = 51200, 16384, 90, 7
BATCH = 256
torch.manual_seed(0)
table = torch.randn(ROWS + HELD_OUT, COLUMNS)
target = torch.tanh(table @ torch.randn(COLUMNS) / COLUMNS**0.5)
x, x_valid = table.cuda().split(ROWS)
y, y_valid = target.cuda().split(ROWS)

model = FTTransformer(n_cont_features=COLUMNS, cat_cardinalities=[], d_out=1, **FTTransformer.get_default_kwargs())
model.cuda()
optimizer = model.make_default_optimizer()


def predict(rows):
    return model(rows, None).squeeze(-1)


for epoch in range(EPOCHS):
    model.train()
    for batch in torch.randperm(ROWS, device="cuda").split(BATCH):
        optimizer.zero_grad()
        F.mse_loss(predict(x[batch]), y[batch]).backward()
        optimizer.step()
    model.eval()
    with torch.no_grad():
        guesses = torch.cat([predict(rows) for rows in x_valid.split(8192)])
    print(epoch, "validation RMSE", F.mse_loss(guesses, y_valid).sqrt().item())
