"""It allocates, and keeps nothing."""


def read():
    return bytearray(131072)
