"""The commands' help texts."""

import importlib

import typer

from leakrepro.cli import app
from tests.support import unwrapped


def test_every_commands_help_has_an_example():
    whole = typer.Typer(rich_markup_mode=None)
    for name in app._COMMANDS:
        importlib.import_module(f"leakrepro.cli.{'listing' if name == 'list' else name}").register(whole)
    commands = typer.main.get_command(whole).commands

    for name, command in [
        *commands.items(),
        *(("env", subcommand) for subcommand in commands["env"].commands.values()),
    ]:
        assert f"For example: leakrepro {name} " in unwrapped(command.help)
