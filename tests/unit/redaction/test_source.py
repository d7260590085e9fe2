"""A source loses its secrets, and still runs."""

import ast

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from leakrepro.record.gate import Checked, CheckResult
from leakrepro.record.inspection import Inspection
from leakrepro.record.model import CommandRun, ScenarioRun
from leakrepro.redaction.literals import find_literals, replace_literals
from leakrepro.redaction.public import make_public
from leakrepro.redaction.source import SourceRedactor
from leakrepro.redaction.stand_ins import HIDDEN
from leakrepro.redaction.text import Redactor
from leakrepro.report import build_attachment
from leakrepro.views.content.run import run_result
from tests.support import ROOT, record_of
from tests.support.privacy import HEX, assert_absent, public, watched

BASE64 = "Xw9rT2pLq8Zk/N4vB7mYc" + "1Hd+Js6Fg3Ae0Ui5OoP"


@pytest.fixture(autouse=True)
def _known_account(monkeypatch):
    monkeypatch.setenv("USER", "tom")


def redacted(source, **options):
    return public(record_of(ScenarioRun(name="a", source=source)), **options).scenario.source


def without_strings(source):
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str | bytes):
            node.value = ""
    return ast.dump(tree), source.count("\n")


@pytest.mark.parametrize(
    "source",
    [
        'db_pass: str = "«tr0ub4dor&3»"',
        'hf_token: str = field(default="«zz81kq0pmx7»")',
        'connect(host="«pg.acme.example»", user="«mlopez»", password="«blue»" "«heron»")',
        'MySQLdb.connect("localhost", "«mlopez»", "«Wint3r!»")',
        'ftp.login("«mlopez»", "«letmein»")',
        'get(url, auth=HTTPBasicAuth("«mlopez»", "«letmein»"), headers={"X-Api-Key": "«kq-77ab»"})',
        'name, pw = "a", "«Wint3r!»"',
        'def dial(host, passwd="«one»"): pass\ndial("localhost", "«two»")',
        'def get_password():\n    return "«one»"',
        'x = os.environ["PASSWORD"] if "PASSWORD" in os.environ else "«one»"',
        'SECRET_KEY = b"«one»".decode() + "«two»"',
        'if password == "«one»": pass',
        'API_KEYS = ["«one»", "«two»"]',
        'run(["sshpass", "-p", "«Gr33nTea»"]); system("mysql -p«Bl4ckTea» db; curl -u me:«Wh1teTea» x")',
        'url = f"mysql://{user}:«S3cretSql»@{host}/db"',
        "print(f\"{x@W} {os.getenv('SMTP_PASSWORD', '«one»')}\")",
        'post("https://chat.example/api/webhooks/«1234567/abc-def»")',
        f'client("s3", "«{BASE64}»")',
        f'x = "{"é" * 20}"; password = "«one»"; y = "two"',
        '# login("«mlopez»", "«letmein»")\n# the password is «Autumn99»',
        'path = "/gpfs/«mlopez»/runs", "/lustre/scratch/«jmeyer»", "first\\n«tom»", "\\tom"',
        'KEY = """«-----BEGIN PRIVATE KEY-----\nMIIB\n-----END PRIVATE KEY-----»"""\nx = 1',
    ],
)
def test_what_is_marked_goes_and_the_rest_stays(source):
    parts = source.replace("»", "«").split("«")
    result = HIDDEN.sub("", redacted("".join(parts)))
    for placeholder in ("USER", "HOST", "\\\n"):
        result = result.replace(placeholder, "")
    assert result == "".join(parts[::2])
    assert without_strings(redacted("".join(parts))) == without_strings("".join(parts))


@pytest.mark.parametrize(
    "source",
    [
        'columns = ["username", "password", "email"], {"user": "reviewer", "password": "password"}',
        'prompt = "User: Hello\\nAssistant: it is secret: nobody knows. Bearer authentication"',
        'names = {"pad_token": "[PAD]", "token": "input_ids", "key": "Conv2d", "sort_key": "top1_acc"}',
        f'load("meta-llama/Llama-2-7b-chat-hf", revision="{HEX}", cuda_version="12.1.3.1")',
        'smiles = "CC1CCC2C3CCC4CC3C2C1c1ccc2ccccc2c1"',
        'keys = "mAP@0.5", "hit@ten", "loss@epoch10", "icon@2x.png"  # q@k.T, x@self.weight',
        'credentials = "service.json"; API_KEY = "OPENAI_API_KEY"; system("mkdir -p run1_out /scratch/datasets")',
        'tom = 1; print("{tom}".format(tom=tom), globals()["tom"])',
    ],
)
def test_what_only_looks_private_stays(source):
    assert redacted(source) == source


def test_no_benchmark_case_is_changed():
    sources = {path.name: path.read_text() for path in (ROOT / "benchmarks" / "cases").glob("*.py")}
    assert sources
    assert [name for name, source in sources.items() if SourceRedactor(Redactor()).source(source) != source] == []


def test_two_keys_do_not_become_one():
    scope = {}
    exec(redacted('ranks = {"10.0.0.1": 0, "10.0.0.2": 1}\nfound = ranks["10.0.0.1"], ranks["10.0.0.2"]'), scope)
    assert scope["found"] == (0, 1)
    assert "10.0" not in str(scope["ranks"])


def test_a_password_that_is_also_a_word_of_the_code_goes_only_where_it_is_the_password():
    assert redacted('password = "update"\ngetattr(a, "update")(a.update)') == (
        'password = "REDACTED"\ngetattr(a, "update")(a.update)'
    )


def test_f_strings_of_any_python_are_read_alike():
    source = """f"a{d["k"]!r:>{w}} {{b}} \\N{DIGIT ONE}{f'c{x@y}'}{(lambda: 1)():'^9}" rb'\\'' t"d{e}" # f"""
    assert [literal.text for literal in find_literals(source)] == [
        "a",
        "k",
        " {{b}} \\N{DIGIT ONE}",
        "c",
        "\\'",
        "d",
        " f",
    ]
    assert redacted('f"{env["A"]} {getenv("PASSWORD", "one")}"') == 'f"{env["A"]} {getenv("PASSWORD", "REDACTED")}"'


PIECES = ["tom", "\\", "\n", "\t", "'", '"', "{", "}", "#", " ", "é", "password=", "/home/ann/", "a@b.org", "1", HEX]


@given(st.lists(st.sampled_from(PIECES)).map("".join), st.sampled_from(["x", "password"]))
def test_any_text_leaves_the_code_as_it_was(text, name):
    in_f_string = repr(text).replace("{", "{{").replace("}", "}}")
    source = f"{name} = {text!r}, {text.encode()!r}, f{in_f_string}; tom = a@b.org  # {text!r}\n"
    assert without_strings(redacted(source)) == without_strings(source)
    assert replace_literals(text, {literal: literal.text for literal in find_literals(text)}) == text


def test_quoted_lines_lose_what_the_source_loses():
    own, long = 'keep(x@W, auth=("ann", "pw1"))', f'keep("{"-" * 170}", password="{"wxyz" * 9}")'
    other = 'with dial(x@W.data, password=("pw2"), user=args.user):'
    traceback = f'  File "a.py", line 1, in f\n    {own}\n  File "b.py", line 2, in g\n    {other}\nOSError'
    record = record_of(
        ScenarioRun(name="a", source=f"{own}\n{long}\n"),
        inspection=Inspection(code={"a.py": {1: own, 2: long[:200]}, "b.py": {2: other}}),
        traceback=traceback,
        log_tail=f"[rank0]: > 1 | {own}\nb.py:2: UserWarning: careful\n  {other}\n",
    )
    record.diagnosis = replace(record.diagnosis, code=other)
    files = build_attachment(run_result(record)).files
    del files["curve.png"]
    assert_absent(['"pw1', "pw1\\", '"pw2', "pw2\\", "wxyzwxyz"], files)
    expected = traceback.replace('"ann', '"USER').replace("pw1", "REDACTED").replace("pw2", "REDACTED")
    assert public(record).traceback == expected
    # What the job summary and the JUnit file are made from.
    result = CheckResult(name="a", status="failed", message="", detail=traceback, diagnosis=record.diagnosis)
    published = make_public(Checked(result, record), [record]).result
    assert (published.detail, published.diagnosis.code) == (expected, other.replace("pw2", "REDACTED"))


def test_a_replacement_is_listed_once_with_all_its_places():
    record = record_of(ScenarioRun(name="a", source='x = 1\npassword = "opensesame"'), log_tail="Bad: opensesame")
    [entry] = build_attachment(run_result(record)).replaced
    assert (entry.text, entry.reason, sorted(entry.places)) == ("ope...", "given as password", ["line 2", "log"])


def test_a_program_given_with_dash_c_is_source():
    assert public(watched("python3", "-c", 'N=x@W; login("ann", "pw")')).command.argv[2] == (
        'N=x@W; login("USER", "REDACTED")'
    )


def test_a_short_flag_means_what_the_script_says():
    record = watched("python", "a.py", "-k", "abc", "-p", "Mixed16")
    record.command = CommandRun(argv=record.command.argv, source='p.add_argument("-k", "--api-key")')
    assert public(record).command.argv[2:] == ["-k", "REDACTED", "-p", "REDACTED"]


def test_a_private_name_in_the_code_is_listed_and_goes_only_on_request():
    source = "tom_data = 1\nfor x in [tom_data]: pass"
    record = record_of(ScenarioRun(name="a", source=source))
    assert [(entry.text, entry.places) for entry in build_attachment(run_result(record)).kept] == [
        ("tom_data", ["line 1", "line 2"])
    ]
    assert redacted(source) == source
    assert redacted(source, redact=["tom"]) == source.replace("tom", "REDACTED")
    assert redacted(source, redact=["for"]) == ""
