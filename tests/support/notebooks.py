"""Write a notebook."""

import nbformat

MAY_FAIL = "# may fail\n"


def write_notebook(folder, *cells, name="train.ipynb", **kernel):
    def code(source):
        tags = ["raises-exception"] if source.startswith(MAY_FAIL) else []
        return nbformat.v4.new_code_cell(source, metadata={"tags": tags})

    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_markdown_cell("# Title"), *map(code, cells)])
    if kernel:
        notebook.metadata.kernelspec = {"name": kernel["kernel"], "display_name": "x", "language": kernel["language"]}
    nbformat.write(notebook, folder / name)
    return folder / name
