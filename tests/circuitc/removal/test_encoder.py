import datetime
import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from removal_reference import customers
from sklearn import compose, impute, preprocessing
from sklearn.base import clone
from sklearn.feature_extraction.text import HashingVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from circuitc import CircuitError
from circuitc.removal import CertifiedLogisticRegression, RowEncoder, certified_pipeline
from circuitc.tables import read_table

FRAME = customers(600)
IDS, LABELS = FRAME.pop("customer"), FRAME.pop("left")


def features(cells, schema=None, **options):
    return RowEncoder(schema and {"a": schema}, **options).fit_transform({"a": cells}).toarray()


def test_each_kind_is_recognised():
    kinds = {"income": "money", "age": "number", "discount": "percentage", "plan": "category"}
    assert RowEncoder().fit(FRAME).kinds_ == {
        **kinds,
        "joined": "date",
        "paperless": "yes/no",
        "note": "text",
    }


def test_nothing_is_learned_from_the_rows():
    together = RowEncoder().fit_transform(FRAME)
    for encoder in (
        RowEncoder(),
        RowEncoder().fit(FRAME[300:305]),
        pickle.loads(pickle.dumps(RowEncoder().fit(FRAME))),
    ):
        for row in range(6):
            assert (
                abs(encoder.transform(FRAME[row : row + 1][FRAME.columns[::-1]]) - together[[row]]).max()
                < 1e-12
            )
    assert pickle.dumps(RowEncoder().fit(FRAME[:300])) == pickle.dumps(RowEncoder().fit(FRAME[300:]))


@pytest.mark.parametrize(
    "spellings",
    [
        [1200.5, "1200.5", "1,200.50", "$1,200.50", "1200.5 €", "USD 1 200.5", "1.2005e3", "120050%"],
        [-30, "-$30", "($30.00)", "$-30", "−30", "30.00-"],
        [True, "yes", "TRUE", " Yes "],
        [None, np.nan, "", "N/A", pd.NA, pd.NaT, "?"],
        ["New York", "new  york", "NEW YORK "],
        [
            datetime.date(2024, 3, 25),
            pd.Timestamp("2024-03-25"),
            "2024/3/25",
            "25.03.2024",
            "25/03/24",
            "25 Mar 2024",
        ],
        ["2024-03-25T14:05:00Z", "March 25, 2024 2:30 PM", "3/25/2024 14:00"],
    ],
)
def test_spellings_of_one_value_agree(spellings):
    encoded = features(pd.Series(spellings, dtype=object))
    assert encoded[0].any() and np.abs(encoded - encoded[0]).max() < 1e-9


def test_a_typed_column_agrees_with_its_text():
    assert (features([1.5, np.nan, 0]) == features(["1,5", "", "0"], decimal=",")).all()
    assert (features([7.0, np.nan], "category") == features(["7", ""], "category")).all()


@pytest.mark.parametrize("scale", [1e-9, 1.0, 1e15])
def test_numbers_of_any_scale_are_learned(scale):
    x = np.random.default_rng(0).normal(size=400)
    rows = features(x * scale)
    assert CertifiedLogisticRegression().fit(rows[:300], x[:300] > 0.5).score(rows[300:], x[300:] > 0.5) > 0.9


def test_a_declared_range_parts_values_that_lie_close():
    years = np.arange(300) % 10 + 2010
    scores = [
        CertifiedLogisticRegression(random_state=0).fit(rows, years > 2016).score(rows, years > 2016)
        for rows in (features(years), features(years, {"range": [2010, 2020]}))
    ]
    assert scores[0] < 0.8 and scores[1] == 1


def test_the_order_of_dates_is_found_or_declared_and_then_kept():
    encoder = RowEncoder().fit({"a": ["01/02/2024", "01/13/2024"]})
    assert encoder.kinds_ == {"a": "date, month first"}
    assert (encoder.transform({"a": ["01/02/2024"]}).toarray() == features(["2024-01-02"])).all()
    assert (features(["01/02/2024"], {"order": "day"}) == features(["2024-02-01"])).all()


@pytest.mark.parametrize(
    ("cells", "schema", "message"),
    [
        (["1", "2", "1O0"], None, "row 3, column 'a': '1O0' does not fit the column's kind, number"),
        ([1, np.inf, 2], None, "row 2, column 'a': 'inf'"),
        (["2024-01-01", "2024-02-30", "2024-03-01"], None, "row 2.*kind, date"),
        (["y", "0", "maybe"], "yes/no", "row 3.*'maybe'"),
        (["01/02/2024", "03/04/2024"], None, "row 1.*day or month first"),
        (["13/02/2024", "02/13/2024"], None, "day or month first"),
        (["2", "1,5", "2,25"], None, "row 2.*'1,5' is no number with the decimal mark"),
        ([1], "integer", "kind is one of"),
        ([1], {"range": [2, 1]}, "two rising numbers"),
        ([1], "ignore", "no column left"),
    ],
)
def test_a_cell_that_does_not_fit_is_named(cells, schema, message):
    with pytest.raises(CircuitError, match=message):
        features(cells, schema)


def test_a_pipeline_fits_a_table_and_removes_by_id():
    model = certified_pipeline(RowEncoder(), CertifiedLogisticRegression(fit_intercept=True, random_state=0))
    model = clone(model).fit(FRAME[:400], LABELS[:400], ids=IDS[:400])
    assert (
        model.remove(IDS[3]).rows == 1
        and model.add(FRAME[400:450], LABELS[400:450], IDS[400:450]).added_rows == 50
    )
    more = customers(1000, seed=1)
    model.add(more, more["left"], more["customer"])
    assert roc_auc_score(LABELS[450:], model.predict_proba(FRAME[450:])[:, 1]) > 0.8
    assert model.predict(FRAME[:2].assign(plan="never seen", paperless="unsure")).shape == (2,)
    with pytest.raises(CircuitError, match="row 1, column 'age'"):
        model.predict(FRAME[:1].assign(age="old"))
    with pytest.warns(UserWarning, match="row numbers"):
        model.fit(FRAME[100:], LABELS[100:])


@pytest.mark.parametrize(
    "step",
    [
        preprocessing.StandardScaler(),
        preprocessing.OneHotEncoder(),
        impute.SimpleImputer(),
        TfidfVectorizer(),
        compose.make_column_transformer((RowEncoder(), ["plan"]), remainder=preprocessing.MinMaxScaler()),
    ],
    ids=lambda step: type(step).__name__,
)
def test_a_fitted_step_is_refused(step):
    with pytest.raises(CircuitError, match="is fitted on the rows"):
        certified_pipeline(step, CertifiedLogisticRegression())
    model = certified_pipeline(RowEncoder(), CertifiedLogisticRegression()).set_params(rowencoder=step)
    with pytest.raises(CircuitError, match="is fitted on the rows"):
        model.fit(FRAME, LABELS)


def test_declared_steps_are_admitted_unless_they_mix_rows():
    plans = preprocessing.OneHotEncoder(categories=[["basic", "family", "pro"]])
    columns = compose.make_column_transformer((plans, ["plan"]), (HashingVectorizer(n_features=64), "note"))
    model = certified_pipeline(columns, preprocessing.Normalizer(), CertifiedLogisticRegression())
    assert model.fit(FRAME, LABELS, IDS).remove(IDS[0]).rows == 1
    centred = preprocessing.FunctionTransformer(lambda X: X - X.mean(axis=0))
    with pytest.raises(CircuitError, match="mix rows"):
        certified_pipeline(centred, CertifiedLogisticRegression()).fit(np.eye(4), [0, 1, 0, 1])
    with pytest.raises(CircuitError, match="last step"):
        certified_pipeline(RowEncoder(), LogisticRegression())


def test_dollars_beside_decimal_commas(tmp_path):
    (tmp_path / "t.csv").write_text("price;size\n$1,200;1,5\n$3.50;2\n")
    expected = RowEncoder().fit_transform({"price": [1200, 3.5], "size": [1.5, 2]})
    assert abs(RowEncoder().fit_transform(read_table(tmp_path / "t.csv")) - expected).max() < 1e-12


def test_a_declared_order_holds_for_dotted_dates_too():
    assert (features(["01.02.2024"], {"order": "month"}) == features(["2024-01-02"])).all()
    assert (features(["01.02.2024"]) == features(["2024-02-01"])).all()


def test_the_commands_encoding_ignores_a_full_stop():
    assert (features(["Basic.", "yes."], version=2) == features(["basic", "yes"], version=2)).all()


def test_other_marks_for_a_missing_number():
    assert (features(["1", "2", "3", "4", "None", "\\N"]) == features([1, 2, 3, 4, None, None])).all()
    assert (features(["None", "gas"])[0] != features(["", "gas"])[0]).any()


def test_the_commands_encoding_learns_nothing_and_is_the_same_in_pieces(monkeypatch):
    whole = RowEncoder(version=2).fit_transform(FRAME)
    assert abs(RowEncoder(version=2).fit(FRAME[300:]).transform(FRAME[:1]) - whole[[0]]).max() == 0
    monkeypatch.setattr("circuitc.removal.encoding.features.ENTRIES_AT_ONCE", 1000)
    assert abs(RowEncoder(version=2).fit_transform(FRAME) - whole).max() == 0


def test_a_pipeline_takes_ids_with_metadata_routing_on():
    with sklearn.config_context(enable_metadata_routing=True):
        model = certified_pipeline(RowEncoder(), CertifiedLogisticRegression())
        assert model.fit(FRAME, LABELS, ids=IDS, sample_weight=np.ones(600)).remove(IDS[0]).rows == 1
