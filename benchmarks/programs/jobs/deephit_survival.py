"""Fit pycox's DeepHit to a cohort's survival times and score its curves on held-out patients."""

import numpy as np
import torch
import torchtuples as tt
from pycox.evaluation import EvalSurv
from pycox.models import DeepHitSingle

np.random.seed(0)
torch.manual_seed(0)
rng = np.random.default_rng(0)
x = rng.normal(size=(9000, 14)).astype("float32")
risk = x[:, :6] @ rng.normal(0, 0.5, 6) + 0.5 * x[:, 6] * x[:, 7]
death, dropout = rng.exponential(300 * np.exp(-risk)), rng.uniform(0, 1500, len(x))
days, died = np.minimum(death, dropout).astype("float32"), (death <= dropout).astype("int32")
train, val, test = slice(0, 5760), slice(5760, 7200), slice(7200, None)

labels = DeepHitSingle.label_transform(10)
y_train = labels.fit_transform(days[train], died[train])
y_val = labels.transform(days[val], died[val])
net = tt.practical.MLPVanilla(x.shape[1], [32, 32], labels.out_features, batch_norm=True, dropout=0.1)
model = DeepHitSingle(net, tt.optim.Adam(0.01), alpha=0.2, sigma=0.1, duration_index=labels.cuts)
model.fit(x[train], y_train, batch_size=256, epochs=55, val_data=(x[val], y_val))

curves = model.interpolate(10).predict_surv_df(x[test])
scores = EvalSurv(curves, days[test], died[test], censor_surv="km")
print("concordance", scores.concordance_td("antolini"))
