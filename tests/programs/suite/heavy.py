"""A module that takes memory as it is imported."""

TABLE = [bytes(2**20) for _ in range(20)]
