"""pdb takes over in mid-run, changes a variable, and steps on."""

import io
import pdb
import time

kept = []


def train():
    rate, total = 1, 0
    for step in range(200):
        kept.append(bytearray(100_000))
        time.sleep(0.002)
        if step == 120:
            commands = io.StringIO("!rate = 3\n" + "step\n" * 150 + "continue\n")
            pdb.Pdb(stdin=commands, stdout=open("transcript.txt", "w"), nosigint=True, readrc=False).set_trace()
        total += rate
    return total


print(train())
