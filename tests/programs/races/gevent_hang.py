from gevent import monkey

monkey.patch_all()

import faulthandler  # noqa: E402
import time  # noqa: E402

import gevent  # noqa: E402

faulthandler.dump_traceback_later(40, exit=True)
kept = []


def work():
    for _ in range(300):
        kept.append(bytearray(b"x") * 20_000)
        time.sleep(0.008)


workers = [gevent.spawn(work) for _ in range(20)]
for step in range(200):  # noqa: B007
    time.sleep(0.01)
gevent.joinall(workers)
print("finished")
