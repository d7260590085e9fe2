import faulthandler
import multiprocessing as mp


def work():
    faulthandler.dump_traceback_later(3, exit=True)
    import queue  # noqa: F401  # Any module that needs heapq would do.

    faulthandler.cancel_dump_traceback_later()


workers = [mp.Process(target=work) for _ in range(40)]
[each.start() for each in workers]
[each.join() for each in workers]
print("hung workers:", sum(each.exitcode != 0 for each in workers))
