"""PFHedge's quick start: train a network to hedge a European option under transaction costs, then price it."""

import torch
from pfhedge.instruments import BrownianStock, EuropeanOption
from pfhedge.nn import Hedger, MultiLayerPerceptron

torch.manual_seed(42)
derivative = EuropeanOption(BrownianStock(cost=1e-4))
model = MultiLayerPerceptron()
hedger = Hedger(model, inputs=["log_moneyness", "expiry_time", "volatility", "prev_hedge"])
history = hedger.fit(derivative, n_epochs=450)
print("loss", sum(history[-20:]) / 20, "price", hedger.price(derivative).item())
