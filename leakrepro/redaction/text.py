"""Take what is private out of text.

What a pattern finds in one place is remembered and replaced in all others, so show a Redactor everything twice.
The placeholders are valid in a shell word, so a command keeps its form.
"""

import contextlib
import getpass
import hashlib
import ipaddress
import os
import platform
import re
import shlex
import urllib.parse
from collections.abc import Callable, Iterable, Sequence

from leakrepro.record import secrets
from leakrepro.redaction import stand_ins, tokens
from leakrepro.redaction.labelled import Labelled, find_labelled
from leakrepro.redaction.review import Review, Use
from leakrepro.redaction.stand_ins import HIDDEN, HOST, REDACTED, USER, StandIns

SHORTEST_VARIABLE = 8
DISTINCT_NAME = 7  # A name with this many letters or more is not found inside other words by chance.

_NAMES = {USER: "a user's name", HOST: "a host's name"}
_RANDOM = "shaped like a key"
_DIGESTS = ("md5", "sha1", "sha224", "sha256", "sha384", "sha512")

_PART = r"[^\s/\\'\"`:;,(){}<>\[\]]+"
_MACHINE = r"[A-Za-z0-9](?:[\w.-]{0,100}[A-Za-z0-9])?"
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")
_HOME = re.compile(rf"(?:(?<![\w.~-])(?:/[\w.-]+){{0,3}}/(?:home\d*|homes|[Uu]sers)/|\b[A-Z]:\\+Users\\+)({_PART})")
_ROOT_HOME = re.compile(r"(?<![\w.~/-])/root(?![\w-])")
_INSTALLED = re.compile(rf"(?<![\w.~/-])[~.]?(?:/{_PART}){{0,20}}?/(?=lib(?:64)?/python\d)")
# Clusters give each account a folder under these. Only under `scratch` is the folder's name so surely a user's that it
# is hidden in other texts too.
_PERSONAL_FOLDER = re.compile(
    r"(?<![\w.~/-])((?:/[\w.-]+){0,3}/(?P<sure>[a-z_]*scratch\d*)/|/(?:lustre|gpfs|nfs|beegfs|cephfs|nobackup|people|u)/)"
    r"(?P<name>[A-Za-z][\w.-]*\w)"
)
_URL = re.compile(rf"\b([a-z][a-z0-9+]{{1,20}})://(?:([^\s/'\"\\{{}}]{{1,300}})@|(?=\w))({_MACHINE})?")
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
# A traceback quotes code. In `password=args.password` the value is a name that the source needs, so it is not learnt.
_CODE = re.compile(r"[A-Za-z_.]+")
_BEARER = re.compile(r"(\bBearer |(?i:authorization)['\"]?: ['\"]?(?:Basic|[Tt]oken) )([\w.~+/=-]{8,})")
# A word that is not a part of a dotted name, a call or a path.
_LONE_WORD = re.compile(r"(?<![\w./\\%$-])(?<!::)[A-Za-z\d][A-Za-z\d!$#%&*@^+?~]{7,}(?![\w(/!$#%&*@^+?~-]|\.\w|::)")
# The text of a key in a holder's path, which may have been cut short, or a key that is a long number.
_KEY_IN_A_PATH = re.compile(r"(?<=[\w\])>])\[(?:'((?:[^'\\]|\\.)*)(?:'\]|$)|\"([^\"]*'[^\"]*)(?:\"\]|$)|(\d{6,})\])")
_QUOTED = re.compile(r"'((?:[^'\\]|\\.)*)(?:'|$)|\"((?:[^\"\\]|\\.)*)(?:\"|$)")
_VARIABLE_NAME = r"[A-Z][A-Z0-9]+|_?[A-Z][A-Z0-9]*_\w+|\w+_proxy|npm_\w+"
_VARIABLE = re.compile(rf"(?<![\w-])({_VARIABLE_NAME})=(\S*)|(['\"])({_VARIABLE_NAME})\3: (['\"])(.*?)\5")


class Redactor:
    """Replaces private text. It starts out knowing this account, this machine and this process's environment."""

    def __init__(
        self,
        use: Use = Use.UNREVIEWED,
        *,
        redact: Iterable[str] = (),
        keep: Iterable[str] = (),
        folders: Iterable[str] = (),
    ) -> None:
        """`keep` has words, and names of variables, that may be published. `folders` are written as a dot."""
        self.review = Review()
        self._use = use
        self._stand_ins = StandIns(keep_shapes=use is not Use.COMPARED)
        # The measured source relies on these words. They are published with it, so replacing one elsewhere would break
        # the script.
        self.code_names: set[str] = set()
        self.code_keys: set[str] = set()
        self.long_flags: dict[str, str] = {}
        self.published_strings: set[str] = set()
        # These are replaced where one is a whole string. Each maps to its reason.
        self._whole_strings: dict[str, str] = {}
        self._data: set[str] = set()  # keys and arguments that the probe read from the running program
        self._keep = {word.lower() for word in keep}
        self._requested = set(filter(None, redact))
        self._names: dict[str, str] = {}
        self._common_names: dict[str, str] = {}  # too short or too ordinary to replace wherever they stand
        self._secrets: dict[str, str] = {}  # Each secret maps to the reason for hiding it.
        self._folders = dict.fromkeys((folder for folder in folders if folder.count("/") > 1), ".")
        self._withheld: dict[str, str] = {}  # values of the run's variables
        self._inherited: dict[str, str] = {}  # values of this process's variables
        if use is not Use.COMPARED:  # that copy has to come out the same on every machine
            self._learn_this_machine()
        for name, value in os.environ.items():
            if secrets.is_secret(name, value, setting=True):
                self.remember_secret(value, f"the value of ${name}")
            elif not self._may_publish(name, value) and len(value) >= SHORTEST_VARIABLE and value[0] != "/":
                self._inherited[value] = f"the value of ${name}"

    def _learn_this_machine(self) -> None:
        for home in {os.path.expanduser("~"), os.path.realpath(os.path.expanduser("~"))}:
            if home.startswith("/") and home.rstrip("/") not in ("", "/tmp"):
                self._folders[home.rstrip("/")] = "~"
        with contextlib.suppress(OSError, KeyError, ImportError):  # a container's account may have no name
            self.learn_name(getpass.getuser(), USER)
            import pwd

            self.learn_name(pwd.getpwuid(os.getuid()).pw_name, USER)
        self.learn_name(platform.node(), HOST)
        self.learn_name(platform.node().partition(".")[0], HOST)
        for name in ("USER", "LOGNAME", "USERNAME", "SUDO_USER", "HOSTNAME"):
            self.learn_name(os.environ.get(name, ""), HOST if name == "HOSTNAME" else USER)

    def text(self, text: str) -> str:
        text = self._hide(self._withheld | self._secrets, self.on_request(_COLOUR_CODE.sub("", text)))
        return self._known_names(self._by_pattern(text))

    def finding(self, text: str) -> str:
        """Redact one of leakrepro's own texts, which may quote a holder's path or a function's arguments."""
        self._data.update(match[match.lastindex or 0] for match in _KEY_IN_A_PATH.finditer(text))
        for value in sorted(self._data, key=len, reverse=True):
            if value in text and not self._may_publish_data(value):
                self._withhold_if_distinct(value, "data of the running program")
                quoted = rf"(?<=['\"]){re.escape(value)}(?=['\"]|$)|(?<=\[){re.escape(value)}(?=\])"
                text = self._replace(quoted, self._stand_ins.secret(value), "data of the running program", text)
        return self.text(text)

    def described_argument(self, text: str) -> str:
        """Redact the description of an argument that the program passed to a compiled function."""
        self._data.update(match[match.lastindex or 0] for match in _QUOTED.finditer(text))
        return self.finding(text)

    def _may_publish_data(self, value: str) -> bool:
        """Return whether a value from the running program is known to be harmless.

        Nothing says what such a value is, so any other is withheld.
        """
        is_known = value in self.published_strings or value in self.code_names or value.lower() in self._keep
        return is_known or secrets.is_generic(value) or bool(HIDDEN.fullmatch(value))

    def _withhold_if_distinct(self, value: str, reason: str) -> None:
        """Hide the value in all texts, unless it is a plain word, which can stand in a log for other reasons."""
        if secrets.is_distinct(value) and not re.fullmatch(r"[a-z]{1,10}|\d+", value):
            self._withheld.setdefault(value, reason)

    def name(self, text: str) -> str:
        """Redact a version or a key.

        Patterns are not used, since it can look like an address or a token and be neither.
        """
        return self._known_names(self._hide(self._secrets, self.on_request(text)))

    def literal(self, text: str) -> str:
        """Redact the text of a string or a comment in a source."""
        return self._lone_passwords(self._known_names(self._by_pattern(self._hide(self._secrets, text), True)))

    def settings(self, text: str) -> str:
        """Redact a configuration file. As in a source, what the program merely held stays, since the file needs it."""
        text = self._hide(self._secrets, self.on_request(text))
        return self._lone_passwords(self._known_names(self._by_pattern(text)))

    def output(self, text: str) -> str:
        """Redact what a program printed, which may include its environment."""
        text = self._lone_passwords(self.text(text))
        # Use a throwaway review, since these values may not be in the text at all.
        review, self.review = self.review, Review()
        inherited = {self._known_names(self._paths(value)): reason for value, reason in self._inherited.items()}
        self.review = review
        text = self._hide(inherited, text)
        for name, placeholder in self._common_names.items():
            if len(name) == 2:  # A log can lose a two-letter name without harm, though a source cannot.
                text = self._replace(rf"(?<![\w.]){re.escape(name)}(?![\w.])", placeholder, _NAMES[placeholder], text)
        return _VARIABLE.sub(self._printed_variable, text)

    def on_request(self, text: str) -> str:
        """Replace the words given with --redact, wherever they stand."""
        for word in sorted(self._requested, key=len, reverse=True):
            text = self._replace(f"(?i){re.escape(word)}", REDACTED, "given with --redact", text)
        return text

    def setting(self, name: str, value: str) -> str:
        """Redact the value of a knob or a flag."""
        if self.is_secret(name, value, setting=True):
            return self.learn_secret(value, f"given as {name}")
        if secrets.is_public_id(name, value):
            return self.on_request(self.publish(value, f"given as {name}"))
        return self._lone_passwords(self.text(value))

    def variable(self, name: str, value: str) -> str:
        if name.lower() in self._keep:
            return self.text(value)
        if self._use is Use.COMPARED or self._may_publish(name, value) or self.is_secret(name, value, setting=True):
            return self.setting(name, value)
        self.review.replace(value, REDACTED, f"the value of ${name}")
        self.text(value)  # to learn the names and secrets in it
        if secrets.is_distinct(value) and not value.isdigit():
            self._withheld[value] = f"the value of ${name}"
        return REDACTED

    def arguments(self, arguments: Sequence[str]) -> list[str]:
        cleaned = []
        flag = ""
        for previous, argument in zip(["", *arguments], arguments, strict=False):
            name, equals, value = argument.partition("=")
            if re.fullmatch(r"--?[\w.-]+", previous):
                flag = self.long_flags.get(previous, previous)
            elif re.fullmatch(r"[A-Z][A-Z\d_.]+", previous) and secrets.names_a_password(previous):
                flag = previous  # as yacs takes a setting
            elif not (flag.endswith("s") and secrets.names_a_password(flag) and previous[:1] != "-"):
                flag = ""  # Only a flag such as --api-keys takes several values.
            if re.fullmatch(r"-[a-z]?c", previous):  # a shell's line
                line = self._lone_passwords(self.text(argument))
                cleaned.append(line if self._use is Use.COMPARED else _VARIABLE.sub(self._printed_variable, line))
            elif variable := re.fullmatch(rf"(--env=)?({_VARIABLE_NAME})=(.*)", argument, re.DOTALL):
                given = self.variable(variable[2], variable[3])
                cleaned.append(f"{variable[1] or ''}{self.name(variable[2])}={given}")
            elif stand_in := self.whole_string(argument):
                cleaned.append(stand_in)
            elif flag and not argument.startswith("--") and self.is_secret(flag, argument, setting=True):
                cleaned.append(self.setting(flag, argument))
            elif equals and re.fullmatch(r"[\w.+-]+", name) and self._is_telling(name, value):
                cleaned.append(f"{self.text(name)}={self.setting(name, value)}")
            elif name.startswith("--") and not equals and name[2:].replace("-", "_") in self.code_names:
                cleaned.append(self.on_request(argument))
            elif flag and not argument.startswith("--"):
                if not self._is_telling(flag, argument):
                    self._by_pattern(f"{flag} {argument}")  # the flag may say that this is a host or a user
                cleaned.append(self.setting(flag, argument))
            else:
                cleaned.append(self._lone_passwords(self.text(argument)))
        return cleaned

    def _is_telling(self, name: str, value: str) -> bool:
        return self.is_secret(name, value, setting=True) or secrets.is_public_id(name, value)

    def is_secret(self, name: str, value: str, *, setting: bool = False) -> bool:
        """Return whether the named value is a secret. A word of the code itself is one only under a password's name."""
        name = self.long_flags.get(name, name)
        is_code_word = self._is_code_word(value) and not secrets.names_a_password(name)
        return secrets.is_secret(name, value, setting=setting) and not is_code_word

    def is_common(self, word: str) -> bool:
        """Return whether the word identifies nobody, even as the name of a user or a host."""
        return secrets.is_generic(word) or secrets.is_plain_value(word) or self._is_code_word(word)

    def is_kept(self, text: str) -> bool:
        return text.lower() in self._keep

    def is_withheld(self, text: str) -> bool:
        return text in self._withheld

    def whole_string(self, text: str) -> str | None:
        """Return the stand-in for a string that equals one that was replaced, or None."""
        reason = self._whole_strings.get(text)
        return reason and self.review.replace(text, self._stand_ins.secret(text), reason)

    def doubt(self, text: str, reason: str) -> str:
        """Handle a text that is not a secret but may be private.

        It is replaced if nobody reviews the copy. Otherwise it stays, and is listed for the reviewer.
        """
        if text.lower() in self._keep:
            return text
        if self._use is not Use.UNREVIEWED:
            return self.review.keep(text, reason)
        self._whole_strings.setdefault(text, reason)
        self._withhold_if_distinct(text, reason)
        return self.review.replace(text, self._stand_ins.private(text), reason)

    def knows(self, word: str) -> bool:
        """Return whether the word contains a name that is replaced elsewhere."""
        return any(re.search(_name_pattern(name), word) for name in self._names) and not any(
            requested.lower() in word.lower() for requested in self._requested
        )

    def publish(self, text: str, reason: str) -> str:
        """Keep the text wherever it stands, unless it is known to be a secret."""
        if self._secrets.get(text, _RANDOM) != _RANDOM:
            return self.learn_secret(text, self._secrets[text])
        if self._confirms_a_secret(text):
            return self.learn_secret(text, "a secret's checksum")
        self._secrets.pop(text, None)
        self._whole_strings.pop(text, None)
        self._keep.add(text.lower())
        return self.review.keep(text, reason)

    def _confirms_a_secret(self, checksum: str) -> bool:
        values = [value.encode(errors="replace") for value in (*self._secrets, *self._whole_strings)]
        digests = (hashlib.new(name, value, usedforsecurity=False) for value in values for name in _DIGESTS)
        return any(digest.hexdigest() == checksum.rpartition(":")[2] for digest in digests)

    def remember_secret(self, value: str, reason: str) -> None:
        if value.lower() in self._keep or HIDDEN.fullmatch(value):
            return
        if not secrets.is_ordinary_word(value) and not self._is_code_word(value):
            self._whole_strings.setdefault(value, reason)
        if secrets.is_distinct(value):
            # A URL, a traceback and a shell's line each spell it in their own way.
            in_url = urllib.parse.quote(value, safe="", errors="replace")
            in_shell = shlex.quote(value).removeprefix("'").removesuffix("'")
            for spelling in (value, in_url, urllib.parse.unquote(value), repr(value)[1:-1], in_shell):
                self._secrets.setdefault(spelling, reason)

    def learn_secret(self, value: str, reason: str) -> str:
        if value.lower() in self._keep or HIDDEN.fullmatch(value):
            return value
        self.remember_secret(value, reason)
        return self.review.replace(value, self._stand_ins.secret(value), reason)

    def secrets_in(self, text: str, *, in_source: bool) -> list[Labelled]:
        """Return the secrets that the text itself gives a name to, in order."""
        found: list[Labelled] = []
        for labelled in find_labelled(text, self.long_flags):
            value = text[labelled.start : labelled.end]
            if found and labelled.start < found[-1].end:
                continue
            if labelled.is_bare and _CODE.match(value):
                is_code = re.split(r"[.(\[]", value)[0] in self.code_names
                is_sentence = text.endswith(": ", 0, labelled.start) and re.match(
                    r" [a-z]", text[labelled.end : labelled.end + 2]
                )
                if is_code or (in_source and is_sentence and _CODE.fullmatch(value)):
                    continue
            if self.is_secret(labelled.name, value, setting=labelled.name.startswith("--")):
                found.append(labelled)
        return found

    def hide_labelled(self, text: str, found: Iterable[Labelled], *, in_source: bool) -> str:
        pieces, done = [], 0
        for labelled in found:
            value, reason = text[labelled.start : labelled.end], f"given as {labelled.name}"
            may_be_code = labelled.is_bare and _CODE.fullmatch(value) and (not in_source or "." in value)
            if may_be_code and value.lower() not in self._keep:
                hidden = self.review.replace(value, REDACTED, reason)
            else:
                hidden = self.learn_secret(value, reason)
            pieces += [text[done : labelled.start], hidden]
            done = labelled.end
        return "".join([*pieces, text[done:]])

    def learn_name(self, name: str, placeholder: str, reason: str = "") -> str:
        if name.lower() in self._keep or name == "localhost" or (name[:1].isdigit() and "." in name):
            return name  # An IP address is left to the pattern for addresses.
        if name and name not in (USER, HOST):
            (self._common_names if secrets.is_ordinary_word(name) else self._names)[name.lower()] = placeholder
        return self.review.replace(name, placeholder, reason) if reason else placeholder

    def _is_code_word(self, value: str) -> bool:
        is_plain_key = value in self.code_keys and re.fullmatch(r"[A-Za-z_]+|[a-z_]+\d", value)
        return value in self.code_names or bool(is_plain_key)

    def _replace(self, pattern: str | re.Pattern[str], replacement: str, reason: str, text: str) -> str:
        return re.sub(pattern, lambda match: self.review.replace(match[0], replacement, reason), text)

    def _hide(self, values: dict[str, str], text: str) -> str:
        lowered = text.lower()
        for value in sorted((value for value in values if value.lower() in lowered), key=len, reverse=True):
            # A word or a number can be part of a longer one by chance.
            if value.isalpha():
                edge = "[a-z]"
            elif value.isdigit():
                edge = r"\d"
            else:
                edge = "(?!)"  # This never matches, so any neighbour is accepted.
            if not self._is_code_word(value):
                pattern = rf"(?i)(?<!{edge}){re.escape(value)}(?!{edge})"
                text = self._replace(pattern, self._stand_ins.secret(value), values[value], text)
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

    def _by_pattern(self, text: str, in_source: bool = False) -> str:
        for token in tokens.issued_tokens(text):
            text = text.replace(token, self.learn_secret(token, "shaped like a token"))
        text = _WEBHOOK.sub(lambda match: match[1] + self.learn_secret(match[2], "a webhook"), text)
        text = _BEARER.sub(self._bearer, text)
        text = self.hide_labelled(text, self.secrets_in(text, in_source=in_source), in_source=in_source)
        text = _URL.sub(self._url, text)
        text = tokens.UUID.sub(lambda match: self.learn_secret(match[0], _RANDOM), text)
        for word in sorted(set(tokens.random_words(text)) - self.code_names, key=lambda word: (-len(word), word)):
            if not HIDDEN.search(word):
                text = text.replace(word, self.learn_secret(word, _RANDOM))
        text = _ADDRESS.sub(self._address, self._paths(text))
        text = _ACCOUNT.sub(self._account, text)
        text = _NAMED_USER.sub(self._labelled(USER, in_source), _NAMED_HOST.sub(self._labelled(HOST, in_source), text))
        return tokens.HEX_KEY.sub(lambda match: self.learn_secret(match[0], _RANDOM), text)

    def _lone_passwords(self, text: str) -> str:
        def replace(match: re.Match[str]) -> str:
            word = match[0]
            is_password = secrets.can_only_be_a_password(word) and word not in self.code_names
            return self.learn_secret(word, "shaped like a password") if is_password else word

        return _LONE_WORD.sub(replace, text)

    def _bearer(self, match: re.Match[str]) -> str:
        is_prose = re.fullmatch(r"[a-z]{1,14}\.?", match[2])  # "Bearer authentication"
        return match[0] if is_prose else match[1] + self.learn_secret(match[2], "in a request's header")

    def _url(self, match: re.Match[str]) -> str:
        scheme, login, host = match.groups("")
        user, colon, password = login.partition(":")
        if colon:
            hidden_user = user and self.review.replace(user, USER, "a login in a URL")
            login = f"{hidden_user}:{password and self.learn_secret(password, 'a login in a URL')}@"
        elif login:
            login = self.learn_secret(login, "a login in a URL") + "@"
        is_private = "." not in host or re.search(rf"{_PRIVATE_DOMAIN}\b", host)
        is_public = scheme in ("file", "hf", "pkg") or host in ("", "github.com") or host.lower() in self._keep
        if not is_public and not re.fullmatch(r"[\d.]+", host) and (login or is_private or "http" not in scheme):
            if re.search(r"[\d.-]", host) or host == "localhost":
                host = self.learn_name(host, HOST, "a host in a URL")
            else:
                host = self.review.replace(host, HOST, "a host in a URL")
        return f"{scheme}://{login}{host}"

    def _account(self, match: re.Match[str]) -> str:
        """Replace USER@HOST, if a domain, a prompt or a machine's name shows that it is an account.

        `inputs@weights` and `recall@k` have this shape too.
        """
        user, host = match.groups()
        if user == "git" or HIDDEN.fullmatch(user) or match[0].lower() in self._keep or _METRIC.search(user):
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
        is_whole_range = address.is_private and re.match(r"/(8|12|16)\b", match.string[match.end() : match.end() + 4])
        if stand_ins.ADDRESS.fullmatch(match[0]) or (is_whole_range and address.packed[-2:] == bytes(2)):
            return match[0]
        return self.review.replace(match[0], self._stand_ins.address(address), "an IP address")

    def _labelled(self, placeholder: str, in_source: bool) -> Callable[[re.Match[str]], str]:
        def replace(match: re.Match[str]) -> str:
            name = match[match.lastindex or 0]
            label = match[0].removesuffix(name)
            if name.lower() in self._keep or name in ("localhost", REDACTED) or re.fullmatch(r"[\d.]+", name):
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
