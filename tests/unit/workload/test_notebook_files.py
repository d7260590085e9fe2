"""Files that are not Python notebooks are refused."""

import pytest

from leakrepro.errors import BadInputError
from leakrepro.workload.notebook import script_of_notebook


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("print(1)", "it is not JSON"),
        ('{"cells": [', "cut short"),
        ("[1]", "no `nbformat` key"),
        ('{"nbformat": 4, "cells": 3}', "not a whole notebook"),
        ('{"nbformat": 99, "cells": []}', "not a whole notebook"),
        ('{"nbformat": 4, "metadata": {}, "cells": []}', "no code to run"),
        ('{"nbformat": 4, "metadata": {"kernelspec": {"language": "R"}}, "cells": []}', "a notebook in R"),
    ],
)
def test_a_file_that_is_no_python_notebook_is_refused(tmp_path, content, said):
    (tmp_path / "a.ipynb").write_text(content)
    with pytest.raises(BadInputError, match=said):
        script_of_notebook(tmp_path / "a.ipynb")
