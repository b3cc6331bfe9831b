"""The table of store.py, and the pipeline of its peer. It runs `write CSV ROWS SEED` or `fit CSV SOLVER`."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd


def write_table(path: Path, rows: int, seed: int = 0) -> None:
    """An id, a label and 20 columns: 11 of numbers, 7 of categories, an answer and a date."""
    random = np.random.default_rng(seed)
    numbers = {
        "income": random.lognormal(10.5, 0.6, rows).round(2),
        "balance": random.normal(1000, 2500, rows).round(2),
        "spend": random.lognormal(5, 1, rows).round(2),
        "score": random.normal(650, 70, rows).round(),
        "age": np.where(random.random(rows) < 0.1, np.nan, random.integers(18, 90, rows)),
        "months": random.integers(0, 240, rows),
        "visits": random.poisson(4, rows),
        "calls": random.poisson(1, rows),
        "share": random.beta(2, 5, rows).round(4),
        "distance": random.exponential(20, rows).round(1),
        "rating": random.uniform(1, 5, rows).round(2),
    }
    risk = sum(
        random.normal() / 3 * np.nan_to_num((x - np.nanmean(x)) / np.nanstd(x)) for x in numbers.values()
    )
    table = pd.DataFrame({"customer": [f"C{seed}{row:07}" for row in range(rows)], **numbers})
    for name, count in {
        "plan": 4,
        "region": 12,
        "city": 200,
        "job": 30,
        "device": 6,
        "source": 8,
        "team": 50,
    }.items():
        chosen = (count * random.random(rows) ** 2).astype(int)
        table[name] = np.array([f"{name}{number}" for number in range(count)])[chosen]
        risk += random.normal(size=count)[chosen] / 3
    table["paperless"] = random.choice(["yes", "no"], rows)
    table["joined"] = np.datetime64("2015-01-01") + random.integers(0, 3000, rows)
    table["left"] = np.where(random.logistic(size=rows) < risk - 1, "yes", "no")
    table.to_csv(path, index=False)


def usual_pipeline(model: Any) -> Any:
    from sklearn.compose import make_column_selector, make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    columns = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        (OneHotEncoder(handle_unknown="ignore"), make_column_selector(dtype_exclude="number")),
    )
    return make_pipeline(columns, model)


def fit_pipeline(path: str, solver: str) -> None:
    """The date becomes a number, which is faster than three thousand categories."""
    from sklearn.linear_model import LogisticRegression

    frame = pd.read_csv(path, parse_dates=["joined"], index_col="customer")
    frame["joined"] = frame["joined"].astype("int64")
    usual_pipeline(LogisticRegression(solver=solver, max_iter=1000)).fit(frame, frame.pop("left"))


if __name__ == "__main__":
    if sys.argv[1] == "write":
        write_table(Path(sys.argv[2]), *map(int, sys.argv[3:]))
    else:
        fit_pipeline(*sys.argv[2:])
