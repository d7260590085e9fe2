import pytest

from leakrepro.experiments.fix.kinds import close
from tests.support.fixing import added_by, case_of
from tests.support.libraries import ask_here, kept_by, text, texts_by

FIGURES = kept_by("matplotlib._pylab_helpers.Gcf.figs", "matplotlib._pylab_helpers.Gcf.figs")


def closed(script, cause="threads", **diagnosis):
    return texts_by(close.changes, case_of(script, **{"cause": cause, "ask": ask_here} | diagnosis))


@pytest.mark.parametrize(
    ("making", "added"),
    [
        ("fig, ax = plt.subplots()", "plt.close(fig)"),
        ("_, ax = plt.subplots()", "figure, ax = plt.subplots()\nplt.close(figure)"),
        ("plt.figure(figsize=(2, 2))", "fig = plt.figure(figsize=(2, 2))\nplt.close(fig)"),
        ("frame.plot()", 'plt.close("all")'),
    ],
)
def test_a_figure_is_closed(making, added):
    script = f"import matplotlib.pyplot as plt\nfor frame in frames:\n    {making}  # leaks\n    plt.savefig('a.png')\n"
    assert added_by(close.changes, case_of(script, **FIGURES))[0] == added


def test_a_returned_figure_is_closed_by_the_caller_in_another_file():
    plots = """
        from matplotlib import pyplot
        def draw(rows):
            figure, axes = pyplot.subplots()  # leaks
            axes.plot(rows)
            return figure
    """
    script = "import plots\nfor rows in days:\n    plots.draw(rows).savefig('a.png')\n"
    changed = texts_by(close.changes, case_of(script, {"plots.py": plots}, **FIGURES))[0]
    assert changed == text("""
        import plots
        import matplotlib.pyplot
        for rows in days:
            figure = plots.draw(rows)
            figure.savefig('a.png')
            matplotlib.pyplot.close(figure)
    """)


def test_figures_that_are_shown_after_the_loop_stay_open():
    script = "import matplotlib.pyplot as plt\nfor day in days:\n    plt.figure()  # leaks\nplt.show()\n"
    assert closed(script, **FIGURES) == []


def test_a_pool_is_shut_down_even_if_the_pass_ends_early():
    script = """
        from concurrent.futures import ThreadPoolExecutor
        for rows in days:
            pool = ThreadPoolExecutor(2)  # leaks
            results = list(pool.map(load, rows))
            if not results:
                continue
            print(results)
    """
    assert closed(script)[0].endswith(
        "    try:\n        if not results:\n            continue\n        print(results)\n"
        "    finally:\n        pool.shutdown()\n"
    )


def test_what_a_constructor_opens_is_closed_where_the_object_has_been_used():
    script = """
        from concurrent.futures import ThreadPoolExecutor
        class Evaluation:
            def __init__(self):
                self.pool = ThreadPoolExecutor(2)
            def run(self):
                return self.pool.submit(score).result()  # leaks
        for day in days:
            scores.append(Evaluation().run())
    """
    assert closed(script)[0].endswith(
        "    evaluation = Evaluation()\n    scores.append(evaluation.run())\n    evaluation.pool.shutdown()\n"
    )


def test_a_writer_that_later_passes_use_is_left_open():
    script = """
        for step in range(9):
            if step % 3 == 0:
                log = open(f"{step}.log", "w")  # leaks
            log.write("a")
    """
    assert closed(script, "open-descriptors") == []


def test_shared_memory_is_unlinked_by_its_maker_and_before_its_variable_is_deleted():
    script = """
        from multiprocessing.shared_memory import SharedMemory
        for rows in days:
            block = SharedMemory(create=True, size=9)  # leaks
            use(block)
            del block
    """
    assert closed(script, "tmpfs-files")[0].endswith("    block.close()\n    block.unlink()\n    del block\n")


def test_a_class_with_no_closing_method_gets_no_call():
    script = "import fractions\nfor day in days:\n    part = fractions.Fraction(day)  # leaks\n    use(part)\n"
    assert closed(script) == []


def test_only_the_elements_that_the_loop_picks_are_cleared():
    script = """
        from xml.etree import ElementTree
        events = ElementTree.iterparse(path)
        for _, element in events:  # leaks
            if element.tag == "day":
                print(element.findtext("steps"))
    """
    assert closed(script, "python-objects")[0].endswith('"steps"))\n        element.clear()\n')


def test_a_task_that_loses_a_race_is_cancelled_unless_it_is_older_than_the_pass():
    script = """
        import asyncio
        async def serve():
            ticking = asyncio.create_task(tick())
            while True:
                stop = asyncio.create_task(stopping.wait())  # leaks
                await asyncio.wait({ticking, stop}, return_when=asyncio.FIRST_COMPLETED)
    """
    case = case_of(script, **kept_by("stopping._waiters", "asyncio.locks.Event._waiters"))
    assert added_by(close.changes, case)[0] == "stop.cancel()"
