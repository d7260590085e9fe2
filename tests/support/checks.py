"""Configure `check` for a test."""

from tests.support import KEEPER

CRASH = """
    def run(probe):
        raise ValueError("<b>&\\x01\\uffff ``` @someone password=hunter22\\n::error::forged")
"""


def configure(cli, **checks):
    cli.write("toy.py", KEEPER)
    cli.write("crash.py", CRASH)
    tables = [f'[[tool.leakrepro.check]]\nname = "{name}"\n{keys}\n' for name, keys in checks.items()]
    return cli.write("pyproject.toml", "".join(tables))


HEALTHY = 'scenario = "toy.py"\nknobs = { kib = 0 }'
LEAKING = 'scenario = "toy.py"\nmemory-limit = "1G"'
