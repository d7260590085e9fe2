"""The attributes of one object take turns to grow."""

import time


class Store:
    def __init__(self):
        self.parts = [[], [], [], []]
        self.first, self.second, self.third, self.fourth = self.parts


store = Store()
for step in range(600):
    store.parts[step // 50 % 4].append(bytes(65536))  # here
    time.sleep(0.005)
