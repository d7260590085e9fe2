import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as pacsv

COLUMNS = [f"f{i}" for i in range(10)]


def shards(count, rows=20_000):
    rng = np.random.default_rng(17)
    coef = rng.normal(size=len(COLUMNS))
    for shard in range(count):
        x = rng.normal(size=(len(COLUMNS), rows))
        clicked = (coef @ x + rng.logistic(size=rows) > 0).astype(np.int8)
        yield pa.table({"id": np.arange(rows) + shard * rows, **dict(zip(COLUMNS, x)), "clicked": clicked})


class OnlineLogit:
    def __init__(self):
        self.w = np.zeros(len(COLUMNS))

    def learn(self, table):
        x = np.column_stack([table[c].to_numpy() for c in COLUMNS])
        y = table["clicked"].to_numpy()
        for _ in range(110):
            p = 1 / (1 + np.exp(-x @ self.w))
            self.w -= 0.2 * x.T @ (p - y) / len(y)
        return table.append_column("loss", pa.array(-np.log(np.where(y == 1, p, 1 - p))))


def main():
    learner = OnlineLogit()
    review = []
    for n, shard in enumerate(shards(170)):
        scored = learner.learn(shard).sort_by([("loss", "descending")])
        review.append(scored.slice(0, 5))
        if n % 10 == 0:
            print(f"shard {n}: log loss {pc.mean(scored['loss']).as_py():.4f}")
    result = pa.concat_tables(review)
    pacsv.write_csv(result, "for_review.csv")
    print(f"{result.num_rows} rows to review, worst loss {pc.max(result['loss']).as_py():.3f}")


if __name__ == "__main__":
    main()
