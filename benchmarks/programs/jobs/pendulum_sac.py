"""Trains skrl's soft actor-critic to swing up a pendulum."""

import gymnasium
import torch
from skrl.agents.torch.sac import SAC, SAC_CFG
from skrl.envs.wrappers.torch import wrap_env
from skrl.memories.torch import RandomMemory
from skrl.models.torch import DeterministicMixin, GaussianMixin, Model
from skrl.trainers.torch import SequentialTrainer
from skrl.utils import set_seed
from torch import nn

set_seed(0)
env = wrap_env(gymnasium.make("Pendulum-v1"))
spaces = {"observation_space": env.observation_space, "action_space": env.action_space, "device": env.device}


def layers(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 400), nn.ReLU(), nn.Linear(400, 300), nn.ReLU(), nn.Linear(300, outputs))


class Actor(GaussianMixin, Model):
    def __init__(self):
        Model.__init__(self, **spaces)
        GaussianMixin.__init__(self, clip_actions=True)
        self.net = layers(self.num_observations, self.num_actions)
        self.log_std = nn.Parameter(torch.zeros(self.num_actions))

    def compute(self, inputs, role):
        return 2 * self.net(inputs["observations"]).tanh(), {"log_std": self.log_std}


class Critic(DeterministicMixin, Model):
    def __init__(self):
        Model.__init__(self, **spaces)
        DeterministicMixin.__init__(self)
        self.net = layers(self.num_observations + self.num_actions, 1)

    def compute(self, inputs, role):
        return self.net(torch.cat([inputs["observations"], inputs["taken_actions"]], 1)), {}


models = {name: Critic() for name in ("critic_1", "critic_2", "target_critic_1", "target_critic_2")}
models["policy"] = Actor()
memory = RandomMemory(memory_size=20000, num_envs=env.num_envs, device=env.device)
agent = SAC(models=models, memory=memory, cfg=SAC_CFG(), **spaces)
SequentialTrainer(env=env, agents=agent, cfg={"timesteps": 1000, "headless": True}).train()
print("mean reward", memory.get_tensor_by_name("rewards")[: len(memory)].mean().item())
