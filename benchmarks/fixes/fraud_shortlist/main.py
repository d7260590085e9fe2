import argparse

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv
from sklearn.linear_model import SGDClassifier
from sklearn.metrics import roc_auc_score

COLUMNS = [f"v{i}" for i in range(10)]


def transactions(day, rows):
    rng = np.random.default_rng(1000 + day)
    values = rng.normal(size=(len(COLUMNS), rows))
    fraud = 1.5 * values[0] - values[4] + rng.logistic(size=rows) > 5
    return pa.table({"id": np.arange(rows) + day * rows, **dict(zip(COLUMNS, values)), "fraud": fraud})


def as_matrix(table):
    return np.column_stack([table[name].to_numpy() for name in COLUMNS])


def riskiest(table, scores, k):
    ranked = table.append_column("risk", pa.array(scores)).sort_by([("risk", "descending")])
    return ranked.slice(0, k)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--days", type=int, default=120)
    parser.add_argument("--rows", type=int, default=30000)
    parser.add_argument("--passes", type=int, default=5)
    parser.add_argument("--top", type=int, default=20)
    parser.add_argument("--out", default="shortlist.csv")
    args = parser.parse_args()

    model = SGDClassifier(loss="log_loss", alpha=0.001, random_state=0)
    shortlist = []
    for day in range(args.days):
        table = transactions(day, args.rows)
        x, y = as_matrix(table), table["fraud"].to_numpy()
        if day:
            scores = model.decision_function(x)
            shortlist.append(riskiest(table, scores, args.top))
            print(f"day {day}: auc={roc_auc_score(y, scores):.4f}")
        for _ in range(args.passes):
            model.partial_fit(x, y, classes=[False, True])

    result = pa.concat_tables(shortlist)
    csv.write_csv(result, args.out)
    print(f"{result.num_rows} shortlisted, {pc.sum(result['fraud']).as_py()} confirmed")


if __name__ == "__main__":
    main()
