"""Trains Tianshou's DQN on CartPole, with the settings of its README's procedural example."""

import gymnasium
import numpy as np
import torch
from tianshou.algorithm.modelfree.dqn import DQN, DiscreteQLearningPolicy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.trainer import OffPolicyTrainerParams
from tianshou.utils import TensorboardLogger
from tianshou.utils.net.common import Net
from torch.utils.tensorboard import SummaryWriter


def poles(count):
    made = DummyVectorEnv([lambda: gymnasium.make("CartPole-v1")] * count)
    made.seed(count)
    return made


np.random.seed(0)
torch.manual_seed(0)
values = Net(state_shape=4, action_shape=2, hidden_sizes=[128, 128, 128])
moves = gymnasium.spaces.Discrete(2)
policy = DiscreteQLearningPolicy(model=values, action_space=moves, eps_training=0.1, eps_inference=0.05)
adam = AdamOptimizerFactory(lr=1e-3)
learner = DQN(policy=policy, optim=adam, gamma=0.9, n_step_return_horizon=3, target_update_freq=320)
settings = OffPolicyTrainerParams(
    training_collector=Collector(learner, poles(10), VectorReplayBuffer(20_000, 10), exploration_noise=True),
    test_collector=Collector(learner, poles(100), exploration_noise=True),
    max_epochs=3,
    epoch_num_steps=10_000,
    collection_step_num_env_steps=10,
    test_step_num_episodes=100,
    batch_size=64,
    update_step_num_gradient_steps_per_sample=0.1,
    logger=TensorboardLogger(SummaryWriter("out")),
)
print(learner.run_training(settings).best_reward)
