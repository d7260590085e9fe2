import duckdb
import numpy as np
import pandas as pd

rng = np.random.default_rng(0)
SUMMARY = """
    INSERT INTO features
    SELECT ?, shop, avg(amount), quantile_cont(amount, 0.9), avg(items) FROM sales GROUP BY shop
"""


def load_day(rows=60_000):
    return pd.DataFrame(
        {"shop": rng.integers(0, 10, rows), "amount": rng.lognormal(3, 1, rows), "items": rng.poisson(4, rows)}
    )


con = duckdb.connect(config={"threads": 1})
con.execute("CREATE TABLE features (day INT, shop INT, mean_amount DOUBLE, p90_amount DOUBLE, basket DOUBLE)")

for day in range(480):
    con.register("sales", load_day())
    con.execute(SUMMARY, [day])
    con.unregister("sales")
    if day % 100 == 0:
        print("loaded day", day)

print(con.execute("SELECT shop, avg(p90_amount) FROM features GROUP BY shop ORDER BY shop").df())
con.close()
