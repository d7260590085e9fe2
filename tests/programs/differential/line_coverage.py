"""coverage.py starts in mid-run, and sees every line from then on."""

import time

import coverage

kept = []


def step(number):
    kept.append(bytearray(100_000))
    time.sleep(0.002)
    if number == 199:
        return "last"
    return "more"


def run(numbers):
    for number in numbers:
        step(number)


measure = coverage.Coverage(data_file=None, include=[__file__], config_file=False, timid=True)
run(range(100))
measure.start()
run(range(100, 200))
measure.stop()
print(sorted(measure.get_data().lines(__file__)))
