"""A secret leaves an attached configuration file, wherever its name stands and however the file is written."""

import json

import pytest
import tomli
import yaml

from leakrepro.record.project import ProjectFile
from leakrepro.redaction.public import make_public_with_review
from leakrepro.redaction.review import Use

SHAPES = {
    "flat": lambda secret: {"password": secret},
    "list": lambda secret: {"api_keys": [secret]},
    "nested": lambda secret: {"secrets": {"stores": {"main": secret}}},
    "wrapped": lambda secret: {"aws": {"secret_access_key": {"value": secret}}},
    "pair": lambda secret: {"env": [{"value": secret, "name": "DB_PASSWORD"}]},
}
SECRETS = ["wombat", "two wombat words", "first\nwombat line\n", 'a"wombat\\é', "wombat " * 30, 90210555]


def as_toml(data, heading=""):
    tables = {key: value for key, value in data.items() if isinstance(value, dict)}
    lines = [f"{key} = {toml_value(value)}\n" for key, value in data.items() if key not in tables]
    return "".join([*lines, *(f"[{heading}{key}]\n{as_toml(tables[key], f'{heading}{key}.')}" for key in tables)])


def toml_value(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml_value(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[\n" + "".join(f"  {toml_value(item)},\n" for item in value) + "]"
    return f'"""\n{value}"""' if "\n" in str(value) else json.dumps(value)


WRITERS = {
    "json": (json.dumps, json.loads),
    "spread json": (lambda data: json.dumps(data, indent="\t", separators=(",", ":\n")), json.loads),
    "yaml": (yaml.safe_dump, yaml.safe_load),
    "flow yaml": (lambda data: yaml.safe_dump(data, default_flow_style=True), yaml.safe_load),
    "toml": (as_toml, tomli.loads),
}


def redacted(text):
    files = [ProjectFile("conf/settings", text)]
    public = make_public_with_review(files, [], Use.REVIEWED, files=files)
    return public.value[0].text, public.review


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("shape", SHAPES)
def test_no_secret_stays_and_the_other_settings_do(shape, writer):
    write, read = WRITERS[writer]
    for secret in SECRETS:
        text, review = redacted(write({"epochs": 3, "credentials": {"retries": 3}, **SHAPES[shape](secret)}))
        assert "wombat" not in text
        assert "90210555" not in text
        if text:
            assert read(text)["epochs"] == 3
        else:
            assert "all of conf/settings" in review.replaced
            assert "yaml" in writer
            assert secret not in ("wombat", "two wombat words", 90210555)


@pytest.mark.parametrize(
    "text",
    [
        "base: &shared wombat\ndb:\n  password: *shared\n",
        "[secrets]\nmain: a wombat\n",
        "\ufeff[secrets]\r\nb = 'wombat'",
    ],
)
def test_a_name_on_another_line_counts(text):
    assert "REDACTED" in redacted(text)[0]
    assert "wombat" not in redacted(text)[0]


def test_aliases_that_repeat_without_end_are_read_once():
    levels = "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(30))
    text = f"a0: &a0 [x]\n{levels}loop: &loop [*loop]\n"
    assert redacted(text)[0] == text


@pytest.mark.parametrize(
    "value", ["${oc.env:NAME,wombat}", "${env:NAME, 'wombat'}", "${NAME:-wombat}", "${NAME:wombat}", "x${NAME:=wombat}"]
)
@pytest.mark.parametrize(("key", "variable"), [("password", "LOGIN"), ("login", "DB_PASSWORD")])
def test_a_variables_default_is_a_secret_too(key, variable, value):
    plain = 'other: "${oc.env:API_TOKEN}"\nsecret: ${db.secret}\nout: ${oc.env:OUT,results}\n'
    text = redacted(f'{key}: "{value.replace("NAME", variable)}"\n{plain}')[0]
    assert "wombat" not in text
    assert text.endswith(plain)
