"""Take what is private out of text.

What a pattern finds in one place is remembered and replaced in all others, so show a Redactor everything twice.
The placeholders are valid in a shell word, so a command keeps its form.
"""

import contextlib
import getpass
import ipaddress
import os
import platform
import re
from collections.abc import Callable, Iterable, Sequence

from leakrepro.record import secrets
from leakrepro.views.attachment.redaction.review import HOST, REDACTED, USER, Review

SHORTEST_SECRET = 6  # a shorter one is replaced only beside its name
SHORTEST_VARIABLE = 8
DISTINCT_NAME = 7  # letters; from here on a name is not found inside other words by chance

_NAMES = {USER: "a user's name", HOST: "a host's name"}
_RANDOM = "shaped like a key"

_PART = r"[^\s/\\'\"`:;,(){}<>\[\]]+"
_VALUE = r"(?![%$=])[^\s'\"`\\&,;(){}<>\[\]]+"
_MACHINE = r"[A-Za-z0-9](?:[\w.-]{0,100}[A-Za-z0-9])?"
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")
_HOME = re.compile(rf"(?:(?<![\w.~-])(?:/[\w.-]+){{0,3}}/(?:home\d*|homes|[Uu]sers)/|\b[A-Z]:\\+Users\\+)({_PART})")
_ROOT_HOME = re.compile(r"(?<![\w.~/-])/root(?![\w-])")
_INSTALLED = re.compile(rf"(?<![\w.~/-])[~.]?(?:/{_PART}){{0,20}}?/(?=lib(?:64)?/python\d)")
# Clusters give each account a folder in these. Only under `scratch` is that sure enough to hide the name elsewhere.
_PERSONAL_FOLDER = re.compile(
    r"(?<![\w.~/-])((?:/[\w.-]+){0,3}/(?P<sure>[a-z_]*scratch\d*)/|/(?:lustre|gpfs|nfs|beegfs|cephfs|nobackup|people|u)/)"
    r"(?P<name>[A-Za-z][\w.-]*\w)"
)
_URL = re.compile(rf"\b([a-z][a-z0-9+]{{1,20}})://(?:([^\s/'\"\\{{}}]{{1,300}})@|(?=\w))({_MACHINE})?")
_URL_PASSWORD = re.compile(r"(?<=^:)[^\s/@]{4,}(?=@)")  # what follows the field in f"db://{user}:password@host"
_WEBHOOK = re.compile(
    r"(https?://(?:(?:web)?hooks?\.[\w.-]+|[\w.:-]+(?:/[\w.-]+){0,3}?/(?:web)?hooks?\w{0,2})/)([\w/@.-]{8,})"
)
_ACCOUNT = re.compile(rf"(?<![\w.+/-])([A-Za-z][\w.+-]{{0,63}})@(?=[A-Za-z])({_MACHINE})")
_METRIC = re.compile(r"(?i)(^|[_.-])(recall|precision|ndcg|m?ap|mrr|hits?|hr|pass|acc(uracy)?|f1|iou|auc|[pr])$")
_ATTRIBUTE_OR_FILE = re.compile(r"^self\.|\.(weights?|bias|data|grad|kernel|json|csv|png|pt|npy|[^.]*[^a-z.][^.]*|.)$")
_ADDRESS = re.compile(
    r"(?<![\w.])(?<![=<>~]=)(?:\d{1,3}\.){3}\d{1,3}(?!\.?\w)|(?<![\w:])(?:[0-9a-f]{4}:)(?:[0-9a-f]{0,4}:){2,6}[0-9a-f]+"
)
_PRIVATE_DOMAIN = r"\.(?:internal|local|localdomain|lan|corp|intranet|cluster)"
_NAMED_HOST = re.compile(
    rf"(?i:(?<![a-z])(?:host(?:[ _-]?name)?|node_?(?:name|list)|master[_-]addr)['\"]?(?: {{0,12}}: *|=)['\"]?"
    rf"|--(?:host(?:name)?|master[_-]addr|rdzv[_-]endpoint)[ =]|\bnode=['\"]|tfevents\.\d+\.)({_MACHINE})"
    rf"|^({_MACHINE})(?=:\d+:\d+ \[\d+\] )"  # NCCL's log
    rf"|(?<![\w.-])(ip(?:-\d{{1,3}}){{4}}|[a-z]+[\d-][\w.-]{{0,100}}{_PRIVATE_DOMAIN})\b",
    re.MULTILINE,
)
_NAMED_USER = re.compile(
    r"(?i:(?<![a-z])(?:user(?:[ _-]?name)?|logname)['\"]?(?:: *|=)['\"]?|--user(?:name)?[ =]|logged in as:? )"
    r"([A-Za-z][\w.-]*\w)"
)
_LABEL = re.compile(r"(?<![\w-])(?:(--[\w-]{1,80}(?= )|-[a-zA-Z](?= )|-p) *(?![ -])|([\w-]{1,80})['\"]?\]? ?[:=] ?)")
_LABELLED_VALUE = re.compile(rf"'([^'\n]*)'|\"([^\"\n]*)\"|(?P<bare>{_VALUE})")
# A traceback quotes code. In `password=args.password` the value is a name that the source needs, so it is not learnt.
_CODE = re.compile(r"[A-Za-z_.]+")
_BEARER = re.compile(r"(\bBearer |(?i:authorization)['\"]?: ['\"]?(?:Basic|[Tt]oken) )([\w.~+/=-]{8,})")
_TOLD_PASSWORD = re.compile(
    r"((?i:\b(?:password|passwd|pwd?)(?: is| was)?) ['\"]?|(?:-u|--user) [\w.-]+:)([^\s'\"]*[^\s'\".,])"
)
_LONG_WORD = re.compile(r"(?<![A-Za-z0-9_])[A-Za-z0-9]{24,}(?!\w)")
_HEX_KEY = re.compile(r"(?<![A-Za-z0-9])(?=\d*[a-fA-F])(?=[a-fA-F]*\d)(?:[0-9a-f]{32,}|[0-9A-F]{32,})(?![A-Za-z0-9])")
_VARIABLE_NAME = r"[A-Z][A-Z0-9]+|_?[A-Z][A-Z0-9]*_\w+|\w+_proxy|npm_\w+"
_VARIABLE = re.compile(rf"(?<![\w-])({_VARIABLE_NAME})=(\S*)|(['\"])({_VARIABLE_NAME})\3: (['\"])(.*?)\5")


class Redactor:
    """Starts out knowing this account, this machine and this process's environment."""

    def __init__(self, *, redact: Iterable[str] = (), keep: Iterable[str] = (), folders: Iterable[str] = ()) -> None:
        """`keep` has words, and names of variables, that may be published. `folders` are written as a dot."""
        self.review = Review()
        # What the measured source relies on. These are published with it, and replacing one elsewhere would break it.
        self.code_names: set[str] = set()
        self.code_keys: set[str] = set()
        self.long_flags: dict[str, str] = {}
        self._keep = {word.lower() for word in keep}
        self._requested = set(filter(None, redact))
        self._names: dict[str, str] = {}
        self._common_names: dict[str, str] = {}  # too short or too ordinary to replace wherever they stand
        self._secrets: dict[str, str] = {}  # with the reason for each
        self._folders = dict.fromkeys((folder for folder in folders if folder.count("/") > 1), ".")
        self._withheld: dict[str, str] = {}  # values of the run's variables
        self._inherited: dict[str, str] = {}  # values of this process's
        for home in {os.path.expanduser("~"), os.path.realpath(os.path.expanduser("~"))}:
            if home.startswith("/") and home.rstrip("/") not in ("", "/tmp"):
                self._folders[home.rstrip("/")] = "~"
        with contextlib.suppress(OSError, KeyError, ImportError):  # a container's account may have no name
            self.learn_name(getpass.getuser(), USER)
            import pwd

            self.learn_name(pwd.getpwuid(os.getuid()).pw_name, USER)
        self.learn_name(platform.node(), HOST)
        self.learn_name(platform.node().partition(".")[0], HOST)
        for name, value in os.environ.items():
            if name in ("USER", "LOGNAME", "USERNAME", "SUDO_USER", "HOSTNAME"):
                self.learn_name(value, HOST if name == "HOSTNAME" else USER)
            elif secrets.is_secret(name, value, setting=True):
                self.remember_secret(value, f"the value of ${name}")
            elif not self._may_publish(name, value) and len(value) >= SHORTEST_VARIABLE and value[0] != "/":
                self._inherited[value] = f"the value of ${name}"

    def text(self, text: str) -> str:
        text = self._hide(self._withheld | self._secrets, self.on_request(_COLOUR_CODE.sub("", text)))
        return self._known_names(self._by_pattern(text))

    def name(self, text: str) -> str:
        """For a version or a key, which can look like an address or a token and be neither."""
        return self._known_names(self._hide(self._secrets, self.on_request(text)))

    def literal(self, text: str) -> str:
        """The text of a string or a comment in a source."""
        return self._known_names(self._by_pattern(self._hide(self._secrets, text), in_source=True))

    def output(self, text: str) -> str:
        """What a program printed, which may include its environment."""
        text = self.text(text)
        review, self.review = self.review, Review()  # these values may not be in the text at all
        inherited = {self._known_names(self._paths(value)): reason for value, reason in self._inherited.items()}
        self.review = review
        text = self._hide(inherited, text)
        for name, placeholder in self._common_names.items():
            if len(name) == 2:  # which a log can spare, though a source cannot
                text = self._replace(rf"(?<![\w.]){re.escape(name)}(?![\w.])", placeholder, _NAMES[placeholder], text)
        return _VARIABLE.sub(self._printed_variable, text)

    def on_request(self, text: str) -> str:
        """What --redact names goes wherever it stands."""
        for word in sorted(self._requested, key=len, reverse=True):
            text = self._replace(f"(?i){re.escape(word)}", REDACTED, "given with --redact", text)
        return text

    def setting(self, name: str, value: str) -> str:
        """The value of a knob or a flag."""
        if self.is_secret(name, value, setting=True):
            return self.learn_secret(value, f"given as {name}")
        if secrets.is_public_id(name, value):
            return self.on_request(self.publish(value, f"given as {name}"))
        cleaned = self.text(value)
        is_doubtful = secrets.may_name_a_secret(name) and not self.is_common(value)
        if cleaned == value and (is_doubtful or secrets.looks_like_password(value, strictly=True)):
            self.review.keep(value, f"given as {name}")
        return cleaned

    def variable(self, name: str, value: str) -> str:
        if name.lower() in self._keep:
            return self.text(value)
        if self._may_publish(name, value) or self.is_secret(name, value, setting=True):
            return self.setting(name, value)
        self.review.replace(value, REDACTED, f"the value of ${name}")
        self.text(value)  # to learn the names and secrets in it
        if len(value) >= SHORTEST_SECRET and not secrets.is_ordinary_word(value):
            self._withheld[value] = f"the value of ${name}"
        return REDACTED

    def arguments(self, arguments: Sequence[str]) -> list[str]:
        cleaned = []
        for previous, argument in zip(["", *arguments], arguments, strict=False):
            name, equals, value = argument.partition("=")
            if re.fullmatch(r"-[a-z]?c", previous):  # a shell's line
                cleaned.append(_VARIABLE.sub(self._printed_variable, self.text(argument)))
            elif variable := re.fullmatch(rf"(--env=)?({_VARIABLE_NAME})=(.*)", argument, re.DOTALL):
                given = self.variable(variable[2], variable[3])
                cleaned.append(f"{variable[1] or ''}{self.name(variable[2])}={given}")
            elif equals and (self.is_secret(name, value, setting=True) or secrets.is_public_id(name, value)):
                cleaned.append(f"{self.text(name)}={self.setting(name, value)}")
            elif name.startswith("--") and not equals and name[2:].replace("-", "_") in self.code_names:
                cleaned.append(self.on_request(argument))
            elif re.fullmatch(r"--?[\w.-]+", previous) and not argument.startswith("--"):
                flag = self.long_flags.get(previous, previous)
                if not (self.is_secret(flag, argument, setting=True) or secrets.is_public_id(flag, argument)):
                    self._by_pattern(f"{flag} {argument}")  # the flag may say that this is a host or a user
                cleaned.append(self.setting(flag, argument))
            else:
                cleaned.append(self.text(argument))
        return cleaned

    def is_secret(self, name: str, value: str, *, setting: bool = False) -> bool:
        """Only a password's name outweighs the value being one of the code's own words."""
        name = self.long_flags.get(name, name)
        is_code_word = self._is_code_word(value) and not secrets.names_a_password(name)
        return secrets.is_secret(name, value, setting=setting) and not is_code_word

    def is_common(self, word: str) -> bool:
        """Whether it identifies nobody, even as the name of a user or a host."""
        return secrets.is_generic(word) or secrets.is_plain_value(word) or self._is_code_word(word)

    def is_withheld(self, text: str) -> bool:
        return text in self._withheld

    def knows(self, word: str) -> bool:
        """Whether it holds a name that is replaced elsewhere."""
        return any(re.search(_name_pattern(name), word) for name in self._names) and not any(
            each.lower() in word.lower() for each in self._requested
        )

    def publish(self, text: str, reason: str) -> str:
        """Keep it everywhere, unless it is known to be a secret."""
        if self._secrets.get(text, _RANDOM) != _RANDOM:
            return self.learn_secret(text, self._secrets[text])
        self._secrets.pop(text, None)
        self._keep.add(text.lower())
        return self.review.keep(text, reason)

    def remember_secret(self, value: str, reason: str) -> None:
        is_distinct = len(value) >= SHORTEST_SECRET and (value.isdigit() or not secrets.is_ordinary_word(value))
        if is_distinct and value.lower() not in self._keep and value != REDACTED:
            self._secrets.setdefault(value, reason)

    def learn_secret(self, value: str, reason: str) -> str:
        if value.lower() in self._keep:
            return value
        self.remember_secret(value, reason)
        return self.review.replace(value, REDACTED, reason)

    def learn_name(self, name: str, placeholder: str, reason: str = "") -> str:
        if name.lower() in self._keep or name == "localhost" or (name[:1].isdigit() and "." in name):
            return name  # an address is for its own pattern to judge
        if name and name not in (USER, HOST):
            (self._common_names if secrets.is_ordinary_word(name) else self._names)[name.lower()] = placeholder
        return self.review.replace(name, placeholder, reason) if reason else placeholder

    def _is_code_word(self, value: str) -> bool:
        is_plain_key = value in self.code_keys and re.fullmatch(r"[A-Za-z_]+\d{0,2}", value)
        return value in self.code_names or bool(is_plain_key)

    def _replace(self, pattern: str | re.Pattern[str], replacement: str, reason: str, text: str) -> str:
        return re.sub(pattern, lambda match: self.review.replace(match[0], replacement, reason), text)

    def _hide(self, values: dict[str, str], text: str) -> str:
        lowered = text.lower()
        for value in sorted((each for each in values if each.lower() in lowered), key=len, reverse=True):
            # A word or a number can be part of a longer one by chance.
            edge = "[a-z]" if value.isalpha() else r"\d" if value.isdigit() else "(?!)"
            if not self._is_code_word(value):
                text = self._replace(rf"(?i)(?<!{edge}){re.escape(value)}(?!{edge})", REDACTED, values[value], text)
        return text

    def _printed_variable(self, match: re.Match[str]) -> str:
        name, value = match[1] or match[4], match[2] or match[6] or ""
        return match[0] if self._may_publish(name, value) else self.review.replace(match[0], REDACTED, "a variable")

    def _may_publish(self, name: str, value: str) -> bool:
        return secrets.is_listed_variable(name) or secrets.is_plain_value(value) or name.lower() in self._keep

    def _known_names(self, text: str) -> str:
        for name in sorted(self._names, key=len, reverse=True):
            text = self._replace(_name_pattern(name), self._names[name], _NAMES[self._names[name]], text)
        return text

    def _paths(self, text: str) -> str:
        for home in _HOME.finditer(text):
            self.learn_name(home[1], USER)
        for folder in sorted(self._folders, key=len, reverse=True):
            text = self._replace(rf"(?<![\w.~-]){re.escape(folder)}(?![\w-])", self._folders[folder], "a folder", text)
        for pattern, replacement in ((_HOME, "~"), (_ROOT_HOME, "~"), (_INSTALLED, ".../")):
            text = self._replace(pattern, replacement, "a folder", text)
        for name in (name for name, placeholder in self._common_names.items() if placeholder == USER):
            text = re.sub(  # /scratch/adam
                rf"(?<![\w.~/-])(/[\w-]+/)({re.escape(name)})(?![\w.-])",
                lambda match: match[1] + self.review.replace(match[2], USER, "a name in a path"),
                text,
            )
        return _PERSONAL_FOLDER.sub(self._personal_folder, text)

    def _personal_folder(self, match: re.Match[str]) -> str:
        name = match["name"]
        if secrets.is_generic(name) or name.lower() in self._keep:
            return match[0]
        if match["sure"] and not self._is_code_word(name):
            self.learn_name(name, USER)
        return match[1] + self.review.replace(name, USER, "a name in a path")

    def _by_pattern(self, text: str, *, in_source: bool = False) -> str:
        text = secrets.ISSUED_TOKEN.sub(lambda match: self.learn_secret(match[0], "shaped like a token"), text)
        text = _WEBHOOK.sub(lambda match: match[1] + self.learn_secret(match[2], "a webhook"), text)
        text = _BEARER.sub(self._bearer, _TOLD_PASSWORD.sub(self._told_password, text))
        text = _URL_PASSWORD.sub(lambda match: self.learn_secret(match[0], "a login in a URL"), text)
        text = self._assignments(_URL.sub(self._url, text), in_source)
        text = _LONG_WORD.sub(lambda m: self.learn_secret(m[0], _RANDOM) if secrets.looks_random(m[0]) else m[0], text)
        text = _ADDRESS.sub(self._address, self._paths(text))
        text = _ACCOUNT.sub(self._account, text)
        text = _NAMED_USER.sub(self._labelled(USER, in_source), _NAMED_HOST.sub(self._labelled(HOST, in_source), text))
        return _HEX_KEY.sub(lambda match: self.learn_secret(match[0], _RANDOM), text)

    def _bearer(self, match: re.Match[str]) -> str:
        is_prose = re.fullmatch(r"[a-z]{1,14}\.?", match[2])  # "Bearer authentication"
        return match[0] if is_prose else match[1] + self.learn_secret(match[2], "in a request's header")

    def _told_password(self, match: re.Match[str]) -> str:
        is_secret = secrets.looks_like_password(match[2])
        return match[1] + self.learn_secret(match[2], "called a password") if is_secret else match[0]

    def _assignments(self, text: str, in_source: bool) -> str:
        pieces, done = [], 0
        for label in _LABEL.finditer(text):
            name = self.long_flags.get(label[1], label[1]) or label[2]
            found = (
                label.start() >= done and secrets.may_name_a_secret(name) and _LABELLED_VALUE.match(text, label.end())
            )
            if found and self.is_secret(name, value := found[found.lastindex or 0], setting=name.startswith("--")):
                start, end = found.span(found.lastindex or 0)
                if not (found["bare"] and _CODE.fullmatch(value)):
                    hidden = self.learn_secret(value, f"given as {name}")
                elif value.lower() in self._keep or value.partition(".")[0] in self.code_names:
                    hidden = value
                elif in_source and label[0].endswith(": ") and re.match(r" [a-z]", text[end : end + 2]):
                    hidden = value  # a sentence
                else:
                    hidden = self.review.replace(value, REDACTED, f"given as {name}")
                pieces += [text[done:start], hidden]
                done = end
        return "".join([*pieces, text[done:]])

    def _url(self, match: re.Match[str]) -> str:
        scheme, login, host = match.groups("")
        if login:
            self.remember_secret(login.rpartition(":")[2], "a login in a URL")
            login = self.review.replace(login, REDACTED, "a login in a URL") + "@"
        is_private = "." not in host or re.search(rf"{_PRIVATE_DOMAIN}\b", host)
        is_public = scheme in ("file", "hf") or host in ("", "github.com") or host.lower() in self._keep
        if not is_public and (login or is_private or "http" not in scheme):
            if re.search(r"[\d.-]", host) or host == "localhost":
                host = self.learn_name(host, HOST, "a host in a URL")
            else:
                host = self.review.replace(host, HOST, "a host in a URL")
        return f"{scheme}://{login}{host}"

    def _account(self, match: re.Match[str]) -> str:
        """`inputs@weights` and `recall@k` have this shape too, so it takes a domain, a prompt or a machine's name."""
        user, host = match.groups()
        if user in (REDACTED, "git") or match[0].lower() in self._keep or _METRIC.search(user):
            return match[0]
        if "." in host:
            is_code = _ATTRIBUTE_OR_FILE.search(host) or {user, *host.split(".")} <= self.code_names
            is_account = not is_code
        else:
            before, after = match.string[max(0, match.start() - 4) : match.start()], match.string[match.end() :][:2]
            is_machine = re.search(r"-.*\d|\d\d", host) and not self.is_common(user) and host not in self.code_names
            is_account = bool(is_machine or user.lower() in self._names or before == "ssh " or after in (":~", ":/"))
        return self.review.replace(match[0], f"{USER}@{HOST}", "an account") if is_account else match[0]

    def _address(self, match: re.Match[str]) -> str:
        try:
            address = ipaddress.ip_address(match[0])
        except ValueError:
            return match[0]
        if address.is_loopback or address.is_unspecified or match[0] in self._keep:
            return match[0]
        return self.review.replace(match[0], HOST, "an IP address")

    def _labelled(self, placeholder: str, in_source: bool) -> Callable[[re.Match[str]], str]:
        def replace(match: re.Match[str]) -> str:
            name = match[match.lastindex or 0]
            label = match[0].removesuffix(name)
            if name.lower() in self._keep or name == "localhost" or re.fullmatch(r"[\d.]+", name):
                return match[0]
            # A bare word after `host:` or `username=` may be prose or code, so it is hidden here and not elsewhere.
            sure = not _CODE.fullmatch(name) or re.search(r"(?i:name['\"]?(:|=['\"])|--|logged|tfevents)|[A-Z]=", label)
            is_prose = in_source and not sure and ":" in label  # a chat prompt's "User: Hello"
            is_setting = in_source or label.startswith("--")
            if is_prose or self._is_code_word(name) or (is_setting and secrets.is_generic(name)):
                return match[0]
            hide = self.learn_name if sure else self.review.replace
            return label + hide(name, placeholder, _NAMES[placeholder])

        return replace


def _name_pattern(name: str) -> str:
    return "(?i)" + (re.escape(name) if len(name) >= DISTINCT_NAME else rf"(?<![a-z]){re.escape(name)}(?![a-z])")
