from leakrepro.experiments.fix.kinds import unregister
from tests.support.fixing import added_by, case_of
from tests.support.libraries import ask_here, texts_by


def case(script, modules=None):
    return case_of(script, modules, cause="retained-arrays", ask=ask_here)


def first(script):
    return texts_by(unregister.changes, case(script))[0]


def test_a_hook_is_removed_after_the_call_that_it_serves():
    changed = first("""
        def features(x):
            seen = []
            layer.register_forward_hook(lambda *parts: seen.append(parts))  # leaks
            model(x)
            return seen[0]
        for x in loader:
            features(x)
    """)
    assert "    handle = layer.register_forward_hook(" in changed
    assert "    model(x)\n    handle.remove()\n    return seen[0]\n" in changed


def test_hooks_on_every_layer_are_all_removed():
    script = """
        for x in loader:
            for layer in model:
                layer.register_forward_hook(note)  # leaks
            model(x)
    """
    assert added_by(unregister.changes, case(script)) == [
        "handles = []\nhandles.append(layer.register_forward_hook(note))\nfor handle in handles:\nhandle.remove()"
    ]


def test_a_constructors_hooks_are_removed_once_the_object_has_been_used():
    changed = first("""
        class Cam:
            def __init__(self, layer):
                layer.register_forward_hook(self.forward)  # leaks
                layer.register_full_backward_hook(self.backward)
        def explain(x):
            cam = Cam(layer)
            heat = cam(x)
            return heat
        for x in loader:
            explain(x)
    """)
    assert "    heat = cam(x)\n    cam.handle.remove()\n    cam.handle_2.remove()\n    return heat\n" in changed


def test_a_function_that_only_adds_a_hook_returns_its_handle():
    script = """
        def watch(layer):
            seen = []
            layer.register_forward_hook(lambda *parts: seen.append(parts))  # leaks
            return seen
        for x in loader:
            outputs = watch(layer)
            model(x)
    """
    added = added_by(unregister.changes, case(script))[0].splitlines()
    assert added[1:] == ["return seen, handle", "outputs, handle = watch(layer)", "handle.remove()"]


def test_a_hook_that_is_added_once_stays():
    assert (
        added_by(unregister.changes, case("layer.register_forward_hook(f)\nfor x in xs:\n    model(x)  # leaks\n"))
        == []
    )


def test_a_log_handler_is_followed_into_a_callback():
    changed = first("""
        def logger_for(name):
            logger = logging.getLogger(name)
            handler = logging.FileHandler(name)  # leaks
            logger.addHandler(handler)
            return logger
        def objective(trial):
            log = logger_for(trial.name)
            log.info("done")
            return 1
        study.optimize(objective)
    """)
    assert "    log, handler = logger_for(trial.name)\n" in changed
    assert "    log.removeHandler(handler)\n    handler.close()\n    return 1\n" in changed


def test_an_exit_function_is_unregistered_in_the_objects_own_close():
    changed = first("""
        import atexit
        class Trial:
            def __init__(self):
                atexit.register(self.close)  # leaks
            def close(self):
                self.file.close()
        for _ in range(9):
            Trial().close()
    """)
    assert "        self.file.close()\n        atexit.unregister(self.close)\n" in changed


def test_an_exit_function_that_nothing_else_calls_still_runs():
    changed = first("""
        import atexit
        class Trial:
            def __init__(self):
                atexit.register(self.save)  # leaks
        for _ in range(9):
            trial = Trial()
            trial.run()
    """)
    assert changed.endswith("    trial.run()\n    trial.save()\n    atexit.unregister(trial.save)\n")


def test_a_listener_is_removed_with_the_method_that_the_class_has():
    bus = """
        class Bus:
            def subscribe(self, topic, listener):
                self.listeners[topic].append(listener)  # leaks
            def unsubscribe(self, topic, listener):
                self.listeners[topic].remove(listener)
    """
    script = "for job in jobs:\n    bus.subscribe('done', lambda: print(job))\n    job.run()\n"
    assert added_by(unregister.changes, case(script, {"events.py": bus})) == [
        "added = lambda: print(job)\nbus.subscribe('done', added)\nbus.unsubscribe('done', added)"
    ]
    assert added_by(unregister.changes, case(script, {"events.py": bus.replace("unsubscribe", "other")})) == []


def test_a_librarys_opposite_method_is_found_by_asking():
    script = """
        import logging
        log = logging.Logger("jobs")
        for job in jobs:
            log.addFilter(job.tag)  # leaks
            job.run()
    """
    assert added_by(unregister.changes, case(script)) == ["log.removeFilter(job.tag)"]
