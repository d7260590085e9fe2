# keeper = "finalize._registry"
# remedies = ["function"]
import sys
import weakref

import leakrepro


class Block:
    def __init__(self, number):
        self.number, self.data = number, bytes([number % 256]) * 2**18
        in_use.add(number)
        if "function" in sys.argv:
            weakref.finalize(self, in_use.discard, number)
        else:
            weakref.finalize(self, self.close)

    def close(self):
        in_use.discard(self.number)


in_use = set()
for step in range(300):
    Block(step)
    leakrepro.step()
