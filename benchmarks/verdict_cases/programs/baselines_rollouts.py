"""Stable-Baselines3 trains PPO. Planted: the environment draws a picture in each step, which nobody looks at."""

import gymnasium
import numpy as np
from planting import PLANTED, stopwatch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv


class Puck(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-10, 10, (2,))
    action_space = gymnasium.spaces.Box(-1, 1, (2,))

    def reset(self, seed=None, options=None):
        self.place, self.age = np.ones(2, np.float32), 0
        return self.place, {}

    def step(self, action):
        self.place, self.age = self.place + action / 20, self.age + 1
        if PLANTED:
            self.frame = self.draw()
        return self.place, -float(self.place @ self.place), self.age == 100, False, {}

    def draw(self):
        rows, columns = np.mgrid[-10:10:160j, -10:10:160j]
        return np.where(np.hypot(rows - self.place[0], columns - self.place[1]) < 1, 255, 0).astype(np.uint8)


agent = PPO(
    "MlpPolicy",
    DummyVecEnv([Puck] * 32),
    n_steps=32,
    batch_size=512,
    policy_kwargs={"net_arch": [384, 384]},
    device="cpu",
    seed=0,
)
with stopwatch():
    agent.learn(7 * 1024)
