"""All sessions share their state."""


class State:
    def __init__(self):
        self.opened = []


class Session:
    def __init__(self, state=State()):  # noqa: B008
        self.state = state

    def open(self, data):
        self.state.opened.append(data)  # inside
