"""How the analysis says that the data cannot answer a question."""


class Refusal(Exception):
    """`reason` is the key of a sentence in `messages`, and `facts` are the values that the sentence needs."""

    def __init__(self, reason: str, **facts: object) -> None:
        super().__init__(reason)
        self.reason, self.facts = reason, facts
