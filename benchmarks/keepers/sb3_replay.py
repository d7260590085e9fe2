# keeper = "ReplayBuffer"
# remedies = ["buffer_size"]
# cases = ["array", "dict"]
# needs = ["stable-baselines3"]
import sys
import time

import gymnasium
import numpy as np
from stable_baselines3 import DQN

import leakrepro

game = gymnasium.make("CartPole-v1")
space, frame = gymnasium.spaces.Box(0, 1, (16384,)), np.ones(16384, np.float32)
if "dict" in sys.argv:
    space, frame = gymnasium.spaces.Dict(frame=space), {"frame": frame}
game = gymnasium.wrappers.TransformObservation(game, lambda _: frame, space)
size = 100 if "buffer_size" in sys.argv else 5000
agent = DQN("MultiInputPolicy" if "dict" in sys.argv else "MlpPolicy", game, buffer_size=size, learning_starts=5000)
for _ in range(400):
    agent.learn(4, reset_num_timesteps=False)
    time.sleep(0.02)
    leakrepro.step()
