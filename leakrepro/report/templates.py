"""Fill in the templates beside this file."""

from pathlib import Path

import jinja2


def render_template(name: str, /, **values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=name.endswith(".html"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["repr"] = repr
    environment.filters["block_string"] = _block_string
    return environment.get_template(f"{name}.template").render(values)


def _block_string(text: str) -> str:
    """Return a Python literal that keeps the lines of `text`, which must end with a newline."""
    for quotes in ('"""', "'''"):
        if quotes not in text:
            return f"r{quotes}\n{text}{quotes}"
    return '"""\n' + text.replace("\\", "\\\\").replace('"""', '\\"\\"\\"') + '"""'
