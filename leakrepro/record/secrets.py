"""Tell what is private from its name or its shape."""

import builtins
import enum
import functools
import keyword
import re

from leakrepro.record import layers

SHORTEST_SECRET = 6
LEFT_OUT = "<redacted>"  # A record has this in place of a secret variable's value.

# Variables that can change a curve, and that say nothing about a person. Others are not published.
_LISTED = re.compile(
    r"(MALLOC_|CUDA_|XLA_|JAX_|TF_|PYTORCH_|PJRT_|KERAS_BACKEND|OMP_|MKL_|OPENBLAS_|ONEDNN_|DNNL_|LRU_CACHE_CAPACITY"
    r"|GLIBC_TUNABLES|LD_PRELOAD|PYTHON(MALLOC|HASHSEED|UNBUFFERED))"
    r"(?!CONFIG$|VAR_|TOKEN_|CLI_|CLOUD_|WORKSPACE)"  # a cluster's addresses, and Terraform's TF_ variables
)
_SERVICE = (
    r"(api|access|auth|secret|private|account|license|db|pg|sql|mysql|postgres|redis|mongo|s?ftp|ssh|smtp|mail|proxy|admin"
    r"|root|user|login|hf|hub|wandb|comet|neptune|mlflow|openai|aws|s3|github|gitlab|slack|bot|encryption|signing|master"
    r"|huggingface|anthropic|azure|kaggle|stripe|oauth|refresh|bearer|jwt|hmac|aes|fernet|deploy|client|app|service)"
)
# Each of these matches up to the end of a word, anywhere in a name.
_PASSWORD = re.compile(
    r"(pass_?(word|wd|phrase|code|wort)[a-z]*|pswd|secrets?|credentials?|kennwort|contrase[nñ]a|senha|mot_de_passe"
    r"|(api|access|secret|private|priv|account|license|encryption|signing)_?keys?(_id)?|(seed|recovery)_phrase"
    rf"|_pwd|(^|_){_SERVICE}_?(pass|pwd?))$"
)
_SERVICE_KEY = re.compile(rf"(^|_)({_SERVICE}_?(token|key)|pass|pwd?|psk|creds?)$")
_TOKEN = re.compile(r"(token|authorization|cookie|webhook|sess(ion)?_?id|(^|_)(auth|dsn|pat|sig|signature|jwt|salt))$")
_KEY = re.compile(r"keys?$|(^|_)(tokens|bearer|otp)$")
_OTHER_PASS = re.compile(r"(^|_)(forward|backward|first|second|third|last|next|other|low|high|band|per|one|n)_pass$")
# After one of these words, the name is of something that describes a secret, as `password_file` is.
_ABOUT = re.compile(
    r"(file|filename|path|dir|folder|url|uri|endpoint|host|port|region|env|var|variable|name|field|col|column|header"
    r"|prompt|label|message|msg|text|regex|pattern|policy|type|kind|mode|method|format|len|length|size|dim|min|max|count"
    r"|num|number|id|idx|index|mask|rate|prob|word|char|manager|provider|store|backend|error|limit|timeout|user|username"
    r"|py|txt|json|ya?ml|toml|csv)s?"
)
# These only tell one secret from another, as in `TOKEN_PROD`.
_VARIANT = re.compile(
    r"|.|prod|production|dev|test|stage|staging|qa|live|local|old|new|backup|main|default|primary|secondary|read|write"
    r"|value|str|string|raw|hex|base|eu|us"
)
_HASH_NAME = re.compile(r"(^|_)(revision|rev|commit|sha\d*|md5|checksum|digest|hash|fingerprint)$")
_FILE_NAME = re.compile(
    r"[\w./~@-]+\.(png|jpg|json|ya?ml|toml|txt|csv|pem|env|ini|cfg|pt|pth|ckpt|npy|npz|h5|py|log|pkl|bin)"
)
_SECRET_VARIABLE = re.compile(r"(^|_)(TOKEN|SECRET|PASSWORD|KEY)(_|$)")
_TOKENIZER = re.compile(r"(^|_)(pad|[ebs]os|eot|unk|sep|cls|mask|start|end|stop|special|next|image|per|max)_tokens?$")
_PLAIN_VALUE = re.compile(r"|-?\d{1,9}(\.\d+)?(e-?\d+)?|true|false|yes|no|on|off|none|null", re.IGNORECASE)
# Names of models, layers and types mix capitals and digits as passwords do. They have one of these parts.
_TECHNICAL = re.compile(
    r"(?i:conv|norm|pool|model|config|tensor|layer|encod|decod|embed|attention|attn|token|bert|former|vision|image|audio"
    r"|loss|backward|forward|kernel|float|[ub]int|dataset|process|output|block|weight|error|warning|score|metric|array"
    r"|linear|sampl|optim|schedul|classif|module|feature|cuda|cudnn|qwen|llama|gemma|mistral|frameskip|dtype|matmul)"
    r"|[Nn]et(?![a-z])|Ne[Xx]t|(?<![a-z])(?i:int|utf|sha|md|fp|bf|gpt|vit|vgg|yolov?|cifar|ipv|base|top|[ft])\d"
    r"|(?<!\d)[123][dD](?![a-z])|(?<=[a-zA-Z])[vV]\d{1,2}(?![a-z\d])|\dx\d|(?i:2(seq|vec|text|img))"
    r"|^\d+(\.\d+)?[KMGT]i?B$|\dT\d\d|\d[eE]\d+$"
)


class Clue(enum.IntEnum):
    """How much a name says that its value is a secret."""

    NONE = 0
    WEAK = 1  # in machine learning, "key" and "pass" mostly mean something else
    TOKEN = 2
    SERVICE_KEY = 3
    PASSWORD = 4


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
    """Whether the value is a small number or a switch."""
    return bool(_PLAIN_VALUE.fullmatch(value))


def is_ordinary_word(word: str) -> bool:
    return len(word) < 3 or word.lower() in _ORDINARY_WORDS or is_plain_value(word)


def is_distinct(secret: str) -> bool:
    """Whether the secret is unusual enough to be replaced everywhere. Any other is replaced only beside its name."""
    return len(secret) >= SHORTEST_SECRET and (secret.isdigit() or not is_ordinary_word(secret))


def is_generic(text: str) -> bool:
    """Whether the text is made of ordinary words and small numbers, as `worker0`, `user_id` and `ResNet50` are."""
    words = re.findall(r"[a-z]+", text.lower())
    is_known = (len(word) < 3 or {word, word.removesuffix("s")} & _ORDINARY_WORDS for word in words)
    return bool(re.fullmatch(r"([A-Za-z]+\d{0,3}[_-]|\d{1,3}[_-]){0,3}[A-Za-z]*\d{0,3}[a-z]?", text)) and all(is_known)


@functools.lru_cache(maxsize=4096)
def clue_in(name: str) -> Clue:
    """How strongly the name suggests a secret.

    The word may stand anywhere, as in `DB_PASSWORD_PROD` and `password2`.
    """
    words = re.sub(r"(?<=[a-z]{2})\d+|(?<=_)v?\d+", "_", snake_case(name)).strip("_").split("_")
    clues = (_clue("_".join(words[:end]), words[end:]) for end in range(1, len(words) + 1))
    return Clue.WEAK if name == "-p" else max(clues)


def _clue(start: str, rest: list[str]) -> Clue:
    is_about = any(map(_ABOUT.fullmatch, rest))
    if _PASSWORD.search(start):
        return Clue.WEAK if is_about else Clue.PASSWORD
    if is_about or _TOKENIZER.search(start):
        return Clue.NONE
    is_variant = all(map(_VARIANT.fullmatch, rest))
    if _SERVICE_KEY.search(start):
        is_sure = not _OTHER_PASS.search(start) and (is_variant or start.endswith(("token", "key")))
        return Clue.SERVICE_KEY if is_sure else Clue.WEAK
    if _TOKEN.search(start):
        return Clue.TOKEN if is_variant else Clue.WEAK
    return Clue.WEAK if _KEY.search(start) else Clue.NONE


def names_a_password(name: str) -> bool:
    return clue_in(name) == Clue.PASSWORD


def may_name_a_secret(name: str) -> bool:
    return clue_in(name) > Clue.NONE or _names_a_pin(name)


def _names_a_pin(name: str) -> bool:
    return bool(re.search(r"(^|_)pin(_?code)?$", snake_case(name)))


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z\d])(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])|[-. ]", "_", name).lower().strip("_")


def is_secret(name: str, value: str, *, setting: bool = False) -> bool:
    """Whether this value of that name is a secret.

    The less the name suggests one, the more the value must look like one. A `setting` is a flag, a knob or a variable.
    """
    clue = clue_in(name)
    if not value.strip() or value.lower() in ("true", "false", "none", "null"):
        return False
    if clue == Clue.PASSWORD:
        is_variable = re.fullmatch(r"[A-Z]+(_[A-Z\d]+)+", value) and may_name_a_secret(value)
        says_where_it_is = _FILE_NAME.fullmatch(value) or value == name or is_variable
        return setting or not says_where_it_is
    if re.fullmatch(r"\d{4,}", value) and (_names_a_pin(name) or clue == Clue.SERVICE_KEY):
        return True
    if is_plain_value(value):
        return False
    if setting and _SECRET_VARIABLE.search(name):
        return True
    if clue == Clue.NONE or _FILE_NAME.fullmatch(value):
        return False
    if clue == Clue.SERVICE_KEY and setting and not value.startswith("/"):
        return True
    has_digit = any(character.isdigit() for character in value)
    if clue == Clue.WEAK:
        is_long = len(value) >= 8 or name == "-p"
        return is_long and looks_like_password(value) and not _TECHNICAL.search(value)
    if value[0] in "<[/" or is_generic(value):
        return False
    if clue == Clue.SERVICE_KEY:
        return len(value) >= 4 if has_digit else len(value) >= 6 and not re.fullmatch(r"[a-z]+_[a-z]+", value)
    if " " in value.removeprefix("Bearer "):
        return False
    if has_digit:
        return len(value) >= 6
    return len(value) >= (8 if setting or name.isupper() else 16)


def is_public_id(name: str, value: str) -> bool:
    """Whether the value is a commit, a checksum or a version. Those only look like a key or an address.

    The code needs them, so they must not be replaced.
    """
    words = snake_case(name)
    if words.endswith("version"):
        return bool(re.fullmatch(r"\d+(\.\d+){3}", value))
    return bool(_HASH_NAME.search(words) and re.fullmatch(r"(\w+:)?[0-9a-f]{16,}", value)) and not clue_in(name)


def looks_like_password(text: str) -> bool:
    """Whether the text mixes letters with digits or signs. Many names do too, so replacing it takes a second clue."""
    if not re.fullmatch(r"(?=.*[A-Za-z])(?=.*[\d!$#&*@])[\w!$#%&*@^+?.~=-]{6,128}", text, re.ASCII):
        return False
    if is_generic(text) or is_plain_value(text) or _FILE_NAME.fullmatch(text) or text[0] in "$%-*@":
        return False
    return not re.fullmatch(r"[A-Za-z]+\d{0,3}([_.@=-][A-Za-z]*\d{0,3})+", text)  # words, joined


def may_be_a_secret(text: str) -> bool:
    """False for the name of a file, a variable, a model or a tokenizer's mark."""
    is_name = _FILE_NAME.fullmatch(text) or re.fullmatch(r"[A-Z]+(_[A-Z\d]+)+", text) or _TECHNICAL.search(text)
    return len(text) >= SHORTEST_SECRET and not is_name and text[0] not in "<["


def may_be_a_password(text: str) -> bool:
    """Whether text with no name beside it may be a password.

    Joined words, as in `id2label`, and words that end in a version are not.
    """
    is_name = re.fullmatch(r".*[._].*|[a-z]+\d{1,2}|[a-z]+2[a-z]+", text)
    return len(text) >= 8 and not is_name and looks_like_password(text) and may_be_a_secret(text)


def can_only_be_a_password(word: str) -> bool:
    """Whether the word mixes capitals, small letters and digits, and names no model, layer or type."""
    is_mixed = re.fullmatch(r"(?=.*[a-z]{2})(?=.*[A-Z])(?=.*\d)[A-Za-z\d][A-Za-z\d!$#%&*@^+?~]{7,39}", word)
    is_molecule = re.fullmatch(r"(Br|Cl|[BCNOPSFIHbcnops\d#@+])+", word)
    return bool(is_mixed) and not is_molecule and looks_like_password(word) and not _TECHNICAL.search(word)
