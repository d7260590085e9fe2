"""Tell what is private from its name or its shape."""

import builtins
import keyword
import re

from leakrepro.record import layers

# Variables that can change a curve, and that say nothing about a person. Others are not published.
_LISTED = re.compile(
    r"(MALLOC_|CUDA_|XLA_|JAX_|TF_|PYTORCH_|PJRT_|KERAS_BACKEND|OMP_|MKL_|OPENBLAS_|ONEDNN_|DNNL_|LRU_CACHE_CAPACITY"
    r"|GLIBC_TUNABLES|LD_PRELOAD|PYTHON(MALLOC|HASHSEED|UNBUFFERED))"
    r"(?!CONFIG$|VAR_|TOKEN_|CLI_|CLOUD_|WORKSPACE)"  # a cluster's addresses, and Terraform's TF_ variables
)
_SERVICE = (
    r"(api|access|auth|secret|private|account|license|db|pg|sql|mysql|postgres|redis|mongo|s?ftp|ssh|smtp|mail|proxy|admin"
    r"|root|user|login|hf|hub|wandb|comet|neptune|mlflow|openai|aws|s3|github|gitlab|slack|bot|encryption|signing)"
)
_PASSWORD = re.compile(
    r"(pass(word|wd|phrase|code)s?|secrets?|credentials?|(api|access|secret|private|account|license)_?keys?(_id)?"
    rf"|_pwd|(^|_){_SERVICE}_?(pass|pw))$"
)
_MAYBE_PASSWORD = re.compile(r"(^|_)(pass|pw|pwd|creds?)$|^p$")  # or a forward pass, a folder, a probability
_SERVICE_KEY = re.compile(rf"(^|_){_SERVICE}_?(token|key)$")
_TOKEN = re.compile(r"(token|authorization|cookie|webhook|(^|_)(auth|dsn|pat|sig|signature))$")
_HASH_NAME = re.compile(r"(^|_)(revision|rev|commit|sha\d*|md5|checksum|digest|hash|fingerprint)$")
_FILE_NAME = re.compile(r"[\w./~-]+\.(json|ya?ml|toml|txt|csv|pem|env|ini|cfg|pt|pth|ckpt|npy|npz|h5|py|log|pkl|bin)")
_SECRET_VARIABLE = re.compile(r"(^|_)(TOKEN|SECRET|PASSWORD|KEY)(_|$)")
_TOKENIZER = re.compile(r"(^|_)(pad|[ebs]os|eot|unk|sep|cls|mask|start|end|stop|special|next|image|per|max)_token$")
_PLAIN_VALUE = re.compile(r"|-?\d{1,9}(\.\d+)?(e-?\d+)?|true|false|yes|no|on|off|none|null", re.IGNORECASE)

PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY-----[A-Za-z0-9+/=\s\\]*(-----END [A-Z ]*-----)?")
ISSUED_TOKEN = re.compile(
    rf"{PRIVATE_KEY.pattern}"
    r"|(?<!\d)\d{8,10}:AA[\w-]{30,}"  # a Telegram bot's
    r"|(?<![A-Za-z0-9])(?:"
    r"(gh[pousr]|hf|npm|[sr]k_(live|test))_[A-Za-z0-9]{16,}"
    r"|(github_pat_|wandb_v1_|glpat-|pypi-Ag|xox[abeprs]-|AIza|ya29\.)[\w-]{16,}"
    r"|sk-(?=[\w-]{0,80}[\dA-Z])[\w-]{20,}"
    r"|A[KS]IA[A-Z0-9]{16}"
    r"|eyJ[\w-]{8,4000}\.[\w-]{8,}(\.[\w-]*)?"
    r"|(GPU|MIG)-[0-9a-f]{8}[0-9a-f-]*"  # identifies the machine
    r")"
)

# Accounts and hosts with these names identify nobody, and replacing the word would break code and sentences.
_ORDINARY_WORDS = frozenset(
    {"root", "user", "admin", "ubuntu", "debian", "linux", "runner", "guest", "nobody", "test", "app", "dev", "build"}
    | {"localhost", "host", "node", "server", "master", "worker", "main", "default", "python", "leakrepro", "shared"}
    | {"cpu", "gpu", "cuda", "data", "train", "model", "batch", "step", "run", "leak", "probe", "memory", "work"}
    | {"adam", "bert", "lora", "tan", "self", "none", "unknown", "redacted"}
    | {"name", "item", "input", "output", "label", "loss", "text", "word", "token", "embedding", "forward", "backward"}
    | {"assistant", "system", "human", "local", "remote", "rank", "epoch", "top", "layer", "block", "conv", "linear"}
    | {"tmp", "temp", "cache", "dataset", "checkpoint", "ckpt", "log", "result", "project", "experiment", "exp", "job"}
    | {"public", "common", "scratch", "home", "weight", "env", "fold", "stage", "val", "eval", "auto", "anonymous"}
    | {"imagenet", "cifar", "mnist", "coco", "resnet", "densenet", "efficientnet", "mobilenet", "vit", "vgg", "gpt"}
    | {"llama", "bfloat", "uint", "fp", "bf", "torch", "jax", "keras", "huggingface", "wandb", "postgres"}
    | {*layers.TITLES, *keyword.kwlist, *dir(builtins)}
)


def is_listed_variable(name: str) -> bool:
    return bool(_LISTED.match(name))


def is_plain_value(value: str) -> bool:
    """A small number or a switch."""
    return bool(_PLAIN_VALUE.fullmatch(value))


def is_ordinary_word(word: str) -> bool:
    return len(word) < 3 or word.lower() in _ORDINARY_WORDS or is_plain_value(word)


def is_generic(text: str) -> bool:
    """Made of ordinary words and small numbers, as `worker0`, `user_id` and `ResNet50` are."""
    words = re.findall(r"[a-z]+", text.lower())
    is_known = (len(word) < 3 or {word, word.removesuffix("s")} & _ORDINARY_WORDS for word in words)
    return bool(re.fullmatch(r"([A-Za-z]+\d{0,3}[_-]|\d{1,3}[_-]){0,3}[A-Za-z]*\d{0,3}[a-z]?", text)) and all(is_known)


def names_a_password(name: str) -> bool:
    return bool(_PASSWORD.search(snake_case(name)))


def may_name_a_secret(name: str) -> bool:
    words = snake_case(name)
    return any(pattern.search(words) for pattern in (_PASSWORD, _MAYBE_PASSWORD, _TOKEN)) or words.endswith("key")


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[-.]", "_", name).lower().strip("_")


def is_secret(name: str, value: str, *, setting: bool = False) -> bool:
    """In this field a token, a key or a pass is mostly something else, so the value must look the part."""
    words = snake_case(name)
    if not value.strip() or value.lower() in ("true", "false", "none", "null"):
        return False
    if _PASSWORD.search(words):
        # These say where the secret is.
        return setting or not (_FILE_NAME.fullmatch(value) or value == name or re.fullmatch(r"[A-Z]+(_[A-Z]+)+", value))
    if is_plain_value(value):
        return False
    if setting and _SECRET_VARIABLE.search(name):
        return True
    if _MAYBE_PASSWORD.search(words):
        return looks_like_password(value) and (words != "p" or name == "-p")
    has_digit = any(character.isdigit() for character in value)
    if _TOKEN.search(words) and not _TOKENIZER.search(words):
        if setting and _SERVICE_KEY.search(words):
            return True
        if value[0] in "<[" or is_generic(value) or " " in value.removeprefix("Bearer "):
            return False
        return len(value) >= (6 if has_digit else 8 if setting or _SERVICE_KEY.search(words) else 16)
    if words.rpartition("_")[2] != "key":
        return False
    is_long_code = bool(re.search(r"[A-Za-z0-9]{16}|[0-9a-f]{8}-[0-9a-f-]{27}", value))
    return has_digit and (is_long_code or looks_like_password(value, strictly=not _SERVICE_KEY.search(words)))


def is_public_id(name: str, value: str) -> bool:
    """A commit, a checksum or a version. The code needs it, and only its shape is that of a key or an address."""
    words = snake_case(name)
    if words.endswith("version"):
        return bool(re.fullmatch(r"\d+(\.\d+){3}", value))
    return bool(_HASH_NAME.search(words) and re.fullmatch(r"(\w+:)?[0-9a-f]{32,}", value)) and "pass" not in words


def looks_like_password(text: str, *, strictly: bool = False) -> bool:
    """Letters with digits or signs. Many names of models are that too, so it takes a second clue to replace one."""
    if not re.fullmatch(r"(?=.*[A-Za-z])(?=.*[\d!$#&*])[\w!$#%&*@^+?.~-]{6,64}", text, re.ASCII):
        return False
    if is_generic(text) or is_plain_value(text) or _FILE_NAME.fullmatch(text) or text[0] in "$%-*":
        return False
    if strictly:
        return 8 <= len(text) <= 32 and text not in (text.lower(), text.upper()) and not re.search(r"[_.-]|@\d+$", text)
    return not re.fullmatch(r"[a-z]+\d{0,3}([_.-][a-z]*\d{0,3})+", text)  # lower-case words, joined


def looks_random(word: str) -> bool:
    """Generated text changes between digits, capitals and small letters far more often than a long name does."""
    runs = re.findall(r"\d+|[A-Z]+[a-z]{2,}|[A-Z]+|[a-z]+", word)
    if word in (word.lower(), word.upper()) and (sum(map(str.isdigit, runs)) < 4 or len(set(word)) < 12):
        return False  # a long name, or a sequence of bases
    if re.fullmatch(r"(Br|Cl|[BCNOPSFIbcnops\d])+", word):
        return False  # a molecule
    return len(word) >= 24 and len(runs) >= len(word) / 3


def is_generated(text: str) -> bool:
    """Random base64, whose signs are too few for a path or a model's name."""
    is_base64 = re.fullmatch(r"[\w+/-]+={0,2}", text, re.ASCII) and len(re.findall(r"[_/-]", text)) <= len(text) / 12
    return bool(is_base64) and looks_random(text) and not re.search(r"[_/-][A-Z]?[a-z]{5}|[a-z]{5}[_/-]", text)
