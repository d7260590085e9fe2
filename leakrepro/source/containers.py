"""What each method does to the container that it is called on. The source gives no types, so this goes by name."""

import enum


class Effect(enum.Enum):
    STORES = enum.auto()  # It adds to the container, and its arguments are the data that is added.
    ADDS = enum.auto()  # It adds to the container, but an argument may be a key, a position or a setting.
    WRITES = enum.auto()  # It adds to a buffer such as a StringIO, but far more often the object is a file.
    TAKES = enum.auto()  # It returns one entry, and may remove it.
    REORDERS = enum.auto()
    EMPTIES = enum.auto()


METHODS = {
    "add": Effect.STORES,
    "append": Effect.STORES,
    "appendleft": Effect.STORES,
    "extend": Effect.STORES,
    "put": Effect.STORES,
    "put_nowait": Effect.STORES,
    "insert": Effect.ADDS,
    "push": Effect.ADDS,  # A replay buffer has it, but so has a Git remote.
    "setdefault": Effect.ADDS,
    "update": Effect.ADDS,
    "write": Effect.WRITES,
    "get": Effect.TAKES,
    "pop": Effect.TAKES,
    "popleft": Effect.TAKES,
    "reverse": Effect.REORDERS,
    "shuffle": Effect.REORDERS,
    "sort": Effect.REORDERS,
    "clear": Effect.EMPTIES,
}


def methods_that(*effects: Effect) -> frozenset[str]:
    return frozenset(method for method, effect in METHODS.items() if effect in effects)


# A call of one of these shows that the object keeps what it is given.
ADDING = methods_that(Effect.STORES, Effect.ADDS)
# These can explain an object that was measured to grow. That object is not a file, so `write` counts too.
GROWING = methods_that(Effect.STORES, Effect.ADDS, Effect.WRITES)
# `minimize` may replace or drop the arguments of these, because none is a setting.
STORING_DATA = methods_that(Effect.STORES)
