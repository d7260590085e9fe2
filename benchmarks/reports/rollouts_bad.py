"""Evaluate a steering policy and save a video of each episode."""

import tempfile

import gymnasium as gym
import numpy as np


class Corridor(gym.Env):
    def __init__(self):
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": 20}
        self.render_mode = "rgb_array"
        self.observation_space = gym.spaces.Box(-1.0, 1.0, (1,))
        self.action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.offset = self.np_random.uniform(-0.5, 0.5, 1).astype(np.float32)
        return self.offset, {}

    def step(self, action):
        self.offset = np.clip(self.offset + (0.05 if action else -0.05), -1, 1)
        return self.offset, -abs(float(self.offset[0])), False, False, {}

    def render(self):
        frame = np.full((100, 240, 3), 200, np.uint8)
        column = int(115 + 100 * self.offset[0])
        frame[70:90, column : column + 10] = (200, 30, 30)
        return frame


def main():
    total = 0.0
    with tempfile.TemporaryDirectory() as folder:
        env = gym.wrappers.TimeLimit(Corridor(), 60)
        env = gym.wrappers.RecordVideo(env, f"{folder}/videos", episode_trigger=lambda episode: True)
        for episode in range(300):
            observation, _ = env.reset(seed=episode)
            finished = False
            while not finished:
                observation, reward, _, finished, _ = env.step(int(observation[0] < 0))
                total += reward
        env.close()
    print(f"total reward {total:.1f}")


if __name__ == "__main__":
    main()
