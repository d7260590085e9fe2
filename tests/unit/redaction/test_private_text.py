"""What must not be in an attachment, and what must survive."""

import ast
import platform
import re

import pytest

from leakrepro.catalog.scenario import builtin_paths
from leakrepro.record.model import ScenarioRun
from leakrepro.record.storage import encode
from leakrepro.redaction.review import Use
from leakrepro.redaction.source import SourceRedactor
from leakrepro.redaction.text import Redactor
from leakrepro.report import build_attachment
from leakrepro.views.content.run import run_result
from tests.support import record_of
from tests.support.privacy import HUB_TOKEN, assert_absent, public, use_known_account, watched

HEX_KEY = "0a1b2c3d" * 5


@pytest.fixture(autouse=True)
def _known_account(monkeypatch):
    use_known_account(monkeypatch)


def test_a_comparison_does_not_give_values_away_as_differences(cli):
    for name, (password, client) in {"a": ("qzx1", "wvk7"), "b": ("qzx2", "wvk8")}.items():
        record = record_of(ScenarioRun(name="a", knobs={"password": password}), live=[1] * 30)
        record.settings.env = {"CLIENT": client}
        (cli.folder / f"{name}.json").write_bytes(encode(record))
    assert "wvk7" in cli("compare", "a.json", "b.json").stdout
    cli("report", "--out=out")
    for name in ("report.md", "record.json"):
        assert not re.search("qzx|wvk", (cli.folder / "out" / name).read_text())


def test_a_record_from_another_machine_teaches_its_own_names():
    log = (
        "Started by Numbat on gpu-node-17\ngpu-node-17:4242:4242 [0] NCCL INFO Using 10.2.3.4\nDEPLOY_ENV=customer-a\n"
    )
    scenario = ScenarioRun(name="a", path="/home/numbat/work/a.py", source="# by numbat\ndef run(probe): pass\n")
    record = record_of(scenario, live=[1, 2, 3], log_tail=log)
    words = ["numbat", "gpu-node-17", "10.2.3.4", "DEPLOY_ENV", "customer-a"]
    assert_absent(words, build_attachment(run_result(record)).files)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/srv/people/wombat/x.py, wombat_run, Wombat", "~/x.py, USER_run, USER"),
        ("\x1b[1mwombat\x1b[0m on lab-box and lab-box.example.org", "USER on HOST and HOST"),
        ("/Users/ann/a /mnt/c/Users/bo/b C:\\Users\\cy\\c /root/d /nfs/home/di/e", "~/a ~/b ~\\c ~/d ~/e"),
        ("/scratch/group/env/lib/python3.11/site-packages/a.py", ".../lib/python3.11/site-packages/a.py"),
        ("root@box:~$ mail someone@example.com", "USER@HOST:~$ mail USER@HOST"),
        ("postgres://app:s3cr@t@db.example.com:5432/x", "postgres://USER:REDACTED@HOST:5432/x"),
        ("http://tracker:5000/a?token=abc123def&b=1", "http://HOST:5000/a?token=REDACTED&b=1"),
        ("Authorization: Bearer abcd.efgh", "Authorization: Bearer REDACTED"),
        ("{'db_password': 'two words', 'lr': '0.1'}", "{'db_password': 'REDACTED', 'lr': '0.1'}"),
        (f"wandb login {HEX_KEY}; {HUB_TOKEN}", f"wandb login dead{1:036}; REDACTED"),
        ("key 9fQ2xL7pZr4Tb8Kd1Vm6Hs3Wy5Nc", "key REDACTEDAAAAAAAAAAAAAAAAAA1A"),
        ("-----BEGIN RSA PRIVATE KEY-----\nMIIB\nAQ==\n-----END RSA PRIVATE KEY-----", "REDACTED"),
        ("hostname: cirrus; ip-10-0-3-7; trainer-0.jobs.cluster.local", "hostname: HOST; HOST; HOST"),
        ("events.out.tfevents.1700000000.cirrus", "events.out.tfevents.1700000000.HOST"),
        ("peer 192.168.1.20:29500 and fd12:3456:789a:1::1", "peer 192.0.2.1:29500 and 2001:db8::1"),
    ],
)
def test_private_text_is_replaced(text, expected):
    assert Redactor().text(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "WARNING:root:step 3, pad_token='<pad>', eos_token=endoftext1, max_tokens=512, token: the, key=input_ids",
        "Wav2Vec2ForAudioFrameClassification _ZN5torch8autograd6Engine7executeERKSt6vector",
        "https://github.com/google/flax/issues/2187 tcp://127.0.0.1:29500 http://localhost:6006",
        "nvidia-cublas-cu12==12.1.3.1 at 12:30:45.123, threading.local, jax._src.internal",
        "/usr/share/data/root/x /job:localhost/replica:0/task:0/device:CPU:0 LOSS=0.25",
    ],
)
def test_what_a_maintainer_needs_is_left_alone(text):
    assert Redactor().output(text) == text


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("--hf-token abc --password=12 --epochs 3", "--hf-token REDACTED --password=REDACTED --epochs 3"),
        ("db.password=x --max-tokens 9 --sort-key len", "db.password=REDACTED --max-tokens 9 --sort-key len"),
        ("CLIENT=acme OMP_NUM_THREADS=2 DEBUG=1", "CLIENT=REDACTED OMP_NUM_THREADS=2 DEBUG=1"),
        ("--env=CLIENT=acme --env MODE=fast", "--env=CLIENT=REDACTED --env MODE=REDACTED"),
        ("--master_addr cirrus --user numbat --tag numbat", "--master_addr HOST --user USER --tag USER"),
    ],
)
def test_arguments(given, expected):
    assert public(watched(*given.split())).command.argv == expected.split()


def test_a_secret_found_in_one_place_goes_from_all_others():
    record = public(
        watched("sh", "-c", "CLIENT=acme python a.py", "--password", "sword fish", log_tail="Bad: sword fish")
    )
    assert (record.command.argv[2], record.log_tail) == ("REDACTED python a.py", "Bad: REDACTED")


def test_a_source_loses_its_secrets_and_keeps_its_code():
    source = """
API_KEY = "opensesame"
os.environ["DB_PASSWORD"] = 'it\\'s'
token = os.getenv("HF_TOKEN", "abc123def456")
parser.add_argument("--password", type=str, default="letmein")
wombat_data = f"/home/wombat/{name}"  # ask someone@example.com
login(username=args.username, password=args.password, token=token, prompt=input("password: ") + str("x"))
y = x@self.weight, {"token": "input_ids"}, ["token", "labels"], f"token={token}"
"""
    traceback = "    login(username=args.username, password=args.password)\n    y = x@self.weight"
    record = record_of(ScenarioRun(name="a", source=source, source_sha256="old"), traceback=traceback)
    scenario = public(record).scenario
    assert scenario.source.split("\n")[1:6] == [
        'API_KEY = "REDACTED"',
        "os.environ[\"DB_PASSWORD\"] = 'REDACTED'",
        'token = os.getenv("HF_TOKEN", "REDACTED")',
        'parser.add_argument("--password", type=str, default="REDACTED")',
        'wombat_data = f"~/{name}"  # ask USER@HOST',
    ]
    assert scenario.source.split("\n")[6:] == source.split("\n")[6:]
    assert ast.parse(scenario.source)
    assert scenario.source_sha256 != "old"
    assert "line 2, 3, 4, 5, 6." in " ".join(build_attachment(run_result(record)).notes)


@pytest.mark.parametrize("name", builtin_paths())
def test_no_built_in_scenario_is_changed(name):
    source = builtin_paths()[name].read_text()
    assert SourceRedactor(Redactor(Use.REVIEWED)).source(source) == source


@pytest.mark.parametrize("account", ["root", "max", "live", "completed", "numpy", "adam"])
def test_an_account_named_like_a_word_breaks_nothing(monkeypatch, account):
    monkeypatch.setenv("USER", account)
    scenario = ScenarioRun(name="a", source="import numpy\nroot = max(optax.adam)\n")
    record = record_of(scenario, live=[1, 2, 3], versions={"numpy": "2.0"}, packages={"curand": "10.3.2.106"})
    assert public(record) == record


def test_such_a_name_still_goes_where_it_is_used_as_one(monkeypatch):
    monkeypatch.setenv("USER", "adam")
    monkeypatch.setattr(platform, "node", lambda: "x1")
    assert Redactor().output("adam on x1 reads /scratch/adam/a") == "adam on HOST reads /scratch/USER/a"


def test_a_log_that_was_cut_loses_its_first_line():
    assert public(record_of(log_tail="bat/half-a-secret\n" + "more\n" * 1700)).log_tail == "more\n" * 1700


def test_the_reporter_can_take_out_more_or_less():
    record = watched("MODE=quickly", "CLIENT=acme", "Project Falcon", "wombat")
    argv = public(record, redact=["Falcon"], keep=["MODE", "wombat"]).command.argv
    assert argv == ["MODE=quickly", "CLIENT=REDACTED", "Project REDACTED", "wombat"]
