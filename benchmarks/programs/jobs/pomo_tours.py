"""RL4CO's minimal example: POMO learns travelling-salesman tours (in float32, since this runs on a CPU)."""

import torch
from rl4co.envs.routing import TSPEnv, TSPGenerator
from rl4co.models import POMO, AttentionModelPolicy
from rl4co.utils import RL4COTrainer

torch.manual_seed(0)
env = TSPEnv(TSPGenerator(num_loc=20, loc_distribution="uniform"))
policy = AttentionModelPolicy(env_name=env.name, num_encoder_layers=6)
sizes = {"train_data_size": 64 * 3, "val_data_size": 64, "test_data_size": 64}
model = POMO(env, policy, batch_size=64, optimizer_kwargs={"lr": 1e-4}, **sizes)
trainer = RL4COTrainer(max_epochs=1, accelerator="cpu", precision="32-true")
trainer.fit(model)
print({name: round(float(value), 4) for name, value in trainer.callback_metrics.items()})
