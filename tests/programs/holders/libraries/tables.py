"""It keeps each column that `storage` has read."""

import storage


class Lazy:
    data = None

    def get(self):
        if self.data is None:
            self.data = storage.read()  # inside
        return self.data


class Table:
    def __init__(self, count):
        self.columns = {name: Lazy() for name in range(count)}

    def read(self, name):
        return self.columns[name].get()
