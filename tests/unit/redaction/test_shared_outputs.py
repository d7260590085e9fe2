"""No secret reaches anything that is meant to be shared, whatever its name, its shape and the output."""

import ast
import base64
import ipaddress
import itertools
import random
import shlex
import string
import uuid

import pytest

from leakrepro.cli.check_outputs import Outputs
from leakrepro.experiments.check.definition import name_of
from leakrepro.experiments.check.gate import sum_up
from leakrepro.experiments.judging import make_record
from leakrepro.record.gate import Checked, CheckResult
from leakrepro.record.model import CommandRun
from leakrepro.record.storage import encode
from leakrepro.redaction.public import Context, make_public, public_script
from leakrepro.redaction.review import Use
from leakrepro.views.content.run import run_result
from leakrepro.views.export import Export
from tests.support import measurement_of
from tests.support.privacy import everything_in

BEFORE = ["", "db", "my", "openai", "prod admin", "acme billing"]
CORES = ["password", "passwd", "secret", "secret key", "api key", "access token", "client secret", "private key"]
AFTER = ["", "2", "prod", "base", "v2", "for staging", "eu west"]
STYLES = [
    lambda words: "_".join(words).upper().replace("_2", "2"),
    "_".join,
    lambda words: words[0] + "".join(map(str.title, words[1:])),
]
# Each puts a name and a value in a script.
IN_SOURCE = [
    "{name} = {value!r}",
    "{name}: str = {value!r}",
    "settings.{name} = {value!r}",
    "connect({name}={value!r})",
    "settings = {{{name!r}: {value!r}}}",
    "settings[{name!r}] = {value!r}",
    "found = os.environ.get({name!r}, {value!r})",
    "parser.add_argument('--{name}', default={value!r})",
    "def connect({name}={value!r}): pass",
    "# {name} = {value!r}",
]
# Each puts them in a text, which may be a string in the script, or what the script prints.
IN_TEXT = [
    "{name}={value}",
    "export {name}='{value}'",
    '{{"{name}": "{value}"}}',
    "{name}: {value}",
    "db:\n  {name}: >\n    {value}\n  port: 5432",
    "{name}: |-\n  {value}",
    "- name: {name}\n  value: {value}",
    "[db]\n{name} = {value}",
    "<{name}>{value}</{name}>",
    '<add key="{name}" value="{value}"/>',
    "Server=db;{name}={value};Port=1",
    "https://example.org/a?{name}={value}&page=2",
    "UPDATE users SET {name} = '{value}'",
    "INSERT INTO users (id, {name}) VALUES (1, '{value}')",
    "CREATE USER ml IDENTIFIED BY '{value}'",
    "CREATE ROLE ml WITH PASSWORD '{value}'",
    "postgres://ml:{value}@db.example.org/runs",
]
IN_COMMAND = ["--{name} {value}", "--{name}={value}", "{name}={value}", "db.{name}={value}"]


def made_up(rng, alphabet, length):
    return "".join(rng.choices(alphabet, k=length))


def make_name(rng):
    return rng.choice(STYLES)(" ".join(map(rng.choice, (BEFORE, CORES, AFTER))).split())


def make_value(rng):
    """Some look like nothing but words, so that only their name gives them away."""
    word = "".join(rng.choice("bdfgklmnprstvz") + rng.choice("aeiou") for _ in range(5))
    mixed = made_up(rng, string.ascii_letters + string.digits, 24)
    return rng.choice([word, f"{word}7", f"{word.title()}42", f"{word}-{word[::-1]}-9", f"{word}!3x", mixed])


def record_with(source="", log="", arguments=()):
    argv = ["python", "train.py", *arguments]
    command = CommandRun(argv=argv, script="train.py", script_argv=list(arguments), source=source)
    return make_record(measurement_of(live=[step << 20 for step in range(60)], log_tail=log), command)


def cases(count):
    """Each is a secret and the keywords of a record that has it."""
    rng = random.Random(0)
    places = [
        *(lambda text, shape=shape: {"source": text(shape)} for shape in IN_SOURCE),
        *(lambda text, shape=shape: {"source": f"TEXT = {text(shape)!r}"} for shape in IN_TEXT),
        *(lambda text, shape=shape: {"source": f'TEXT = """\n{text(shape)}\n"""'} for shape in IN_TEXT),
        *(lambda text, shape=shape: {"log": f"{text(shape)}\n"} for shape in IN_TEXT),
        *(lambda text, shape=shape: {"arguments": text(shape).split()} for shape in IN_COMMAND),
    ]
    for place in itertools.islice(itertools.cycle(rng.sample(places, len(places))), count):
        name, value = make_name(rng), make_value(rng)
        yield value, place(lambda shape, name=name, value=value: shape.format(name=name, value=value))


def test_generated_secrets_leave_the_public_record():
    published = []
    for value, where in cases(1300):
        record = record_with(**where)
        public = make_public(record, [record], Use.REVIEWED)
        ast.parse(public.command.source)
        assert bool(public.command.source) == ("source" in where)
        if value in encode(public).decode():
            published.append(where)
    assert published == []


def test_generated_secrets_reach_no_output_of_a_check(tmp_path, monkeypatch, capsys):
    shared = tmp_path / "shared"
    shared.mkdir()
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(shared / "summary.md"))
    outputs, values = Outputs(str(shared / "attachments"), str(shared / "junit.xml"), json=False), []
    found = list(cases(260))
    for number in range(4):  # Each record has a secret in every kind of place.
        mine = found[65 * number : 65 * (number + 1)]
        values += [value for value, _ in mine]
        arguments = [word for _, where in mine for word in where.get("arguments", [])]
        source, log = ("\n".join(where.get(key, "") for _, where in mine) for key in ("source", "log"))
        record = record_with(source, log, arguments)
        command = record.command.argv
        result = CheckResult(
            name=name_of({"command": command}), status="failed", message=f"{shlex.join(command)} leaks"
        )
        outputs.add(Checked(result, record, command=command))
        Export("svg", shared / f"{number}.svg").save(run_result(record))
    outputs.finish(sum_up([checked.result for checked in outputs.checks], None))
    published = everything_in(shared) + "".join("".join(capsys.readouterr()).split()).lower()
    assert "::error" in published
    assert "<testcase" in published
    assert [value for value in values if value.lower() in published] == []


def test_generated_secrets_leave_a_small_script_that_has_lost_their_names():
    for value, where in cases(130):
        context = Context([where.get("source", "")], where.get("arguments", []))
        if "log" not in where:
            assert value not in public_script(f"connect({value!r})", context, []).value[0], where


# Put together here, so that no scanner takes them for real ones.
@pytest.mark.parametrize(
    ("start", "alphabet", "length"),
    [
        ("hf" + "_", string.ascii_letters, 34),
        ("ghp" + "_", string.ascii_lowercase, 36),
        ("glpat" + "-", string.ascii_lowercase, 20),
        ("AK" + "IA", string.ascii_uppercase, 16),
        ("sk_" + "live_", string.ascii_lowercase, 24),
        ("xoxb" + "-123456-", string.ascii_lowercase, 12),
        ("pypi" + "-AgEIcHlwaS5vcmc", string.ascii_letters, 80),
    ],
)
def test_a_token_is_known_by_its_format_alone(start, alphabet, length):
    token = start + made_up(random.Random(0), alphabet, length)
    record = record_with(f"load({token!r})", f"using {token}\n", [token])
    assert token[-10:] not in encode(make_public(record, [record], Use.REVIEWED)).decode()


@pytest.mark.parametrize("seed", range(5))
def test_a_stand_in_has_the_shape_of_its_value(seed):
    rng = random.Random(seed)
    values = {
        uuid.UUID: str(uuid.UUID(bytes=rng.randbytes(16))),
        bytes.fromhex: rng.randbytes(rng.choice([16, 20, 32])).hex(),
        lambda text: base64.b64decode(text, validate=True): base64.b64encode(rng.randbytes(32)).decode(),
        ipaddress.ip_address: f"10.{seed}.7.9",
    }
    record = record_with(
        "\n".join(f"SECRET = {value!r}" for value in list(values.values())[:3]) + f"\nf('10.{seed}.7.9')"
    )
    tree = ast.parse(make_public(record, [record]).command.source)
    stand_ins = [
        node.value for statement in tree.body for node in ast.walk(statement) if isinstance(node, ast.Constant)
    ]
    for (parse, value), stand_in in zip(values.items(), stand_ins, strict=True):
        assert parse(stand_in) != parse(value)
        assert len(stand_in) == len(value) or parse is ipaddress.ip_address


def test_what_may_be_private_stays_only_where_somebody_reviews_it():
    record = record_with("bucket = 'acme-payroll'\nopen('/srv/acme/payroll.csv')\nuse('acme36redwood')\n")
    assert make_public(record, [record], Use.REVIEWED).command.source == record.command.source
    assert "acme" not in make_public(record, [record]).command.source
