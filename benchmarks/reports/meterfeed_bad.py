import numpy as np
import pandas as pd

rng = np.random.default_rng(0)
start = pd.Timestamp("2023-01-01", tz="Europe/Berlin")


def read_meter(day):
    times = pd.date_range(start + pd.Timedelta(days=day), periods=2880, freq="30s")
    load = 3 + np.sin(np.linspace(0, 2 * np.pi, len(times))) + rng.normal(0, 0.2, len(times))
    return pd.DataFrame({"time": times, "load": load})


def forecast(frame):
    frame["expected"] = frame["load"].ewm(span=40).mean().shift(1).bfill()
    frame["unusual"] = (frame["load"] - frame["expected"]).abs() > 0.6
    return frame


sent = 0
for day in range(300):
    result = forecast(read_meter(day))
    payload = result.to_json(orient="records")
    sent += len(payload)
    if day % 20 == 0:
        print(f"day {day}: {result['unusual'].sum()} unusual readings, {sent / 1e6:.1f} MB sent")
