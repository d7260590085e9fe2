"""Check that an answer has the keys that a release promised."""


def missing_keys(answer, table):
    missing = []
    for path, keys in table.items():
        part = answer
        for step in filter(None, path.split(".")):
            part = part[int(step) if step.isdigit() else step]
        missing += [f"{path}.{key}" for key in keys.split() if key not in part]
    return missing
