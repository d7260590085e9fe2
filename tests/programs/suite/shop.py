"""The package that the suites beside it test."""

import ctypes
import functools

MIB = 2**20
HISTORY = []
SESSIONS = {}
_tables = {}
_index = {}
_responses = {}
_model = None
last_result = None
libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p


def record(event):
    HISTORY.append(event)  # line: record


def log_in(name):
    if name not in SESSIONS:
        SESSIONS[name] = []
    SESSIONS[name].append(bytes(9 * MIB))  # line: log_in


def decode(size):
    libc.malloc(size)  # line: decode


def respond(request):
    if request not in _responses:
        _responses[request] = bytes(MIB // 8)  # line: respond
    return _responses[request]


class Scorer:
    def __init__(self):
        self.weights = bytes(MIB)

    @functools.cache  # line: score
    def score(self):
        return len(self.weights)


class Tokenizer:
    @functools.cached_property
    def vocabulary(self):
        return {str(number): number for number in range(50_000)}


TOKENIZER = Tokenizer()


@functools.cache
def embeddings():
    return bytes(20 * MIB)


def table(name):
    try:
        return _tables[name]
    except KeyError:
        pass
    _tables[name] = found = bytes(20 * MIB)
    return found


def index():
    if not _index:
        _index.update({number: str(number) for number in range(50_000)})
    return _index


def model():
    global _model
    if _model is None:
        _model = [bytes(MIB) for _ in range(20)]
    return _model


def predict(size):
    global last_result
    result = [bytes(size), size]
    last_result = result
