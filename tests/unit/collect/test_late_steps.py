"""A loop is taken for steps only after its first passes have been read."""

from leakrepro.collect.curves import CurveBuilder


def test_earlier_readings_of_one_pass_then_share_a_row():
    builder = CurveBuilder()
    for seconds, (step, live) in enumerate([(0, 9), (0, 1), (1, 2), (1, 8)]):
        builder.add(step, seconds, {"live": live}, {})
    assert builder.build().step == [0, 0, 1, 1]
    builder.add(2, 4, {"live": 3}, {}, merge=True)
    curve = builder.build()
    assert (curve.step, curve.layers["live"], curve.highs["live"]) == ([0, 1, 2], [1, 2, 3], [9, 8, 3])
