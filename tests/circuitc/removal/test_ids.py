"""No request removes a row that it did not mean."""

import unicodedata
import warnings

import numpy as np
import pandas as pd
import pytest
from removal_reference import blobs

from circuitc import CircuitError
from circuitc.removal import CertifiedLogisticRegression, ModelStore

X, Y = blobs(rows=40)
FRAME = pd.DataFrame(X, columns=list("abcde"))


@pytest.fixture(params=["estimator", "store"])
def fit(request, tmp_path):
    if request.param == "estimator":
        return CertifiedLogisticRegression().fit
    return lambda *arguments: ModelStore.create(tmp_path / "s", *arguments)


def test_a_column_of_ids_gives_its_values_and_not_its_name(fit):
    model = fit(X, Y)
    assert list(map(int, model.remove(pd.DataFrame([[5], [7]])).ids)) == [5, 7]
    assert list(map(int, model.remove(np.array([[8], [9]])).ids)) == [8, 9]
    for request in (pd.DataFrame([[1, 2]]), {0: 11}):
        with pytest.raises(CircuitError, match="one column"):
            model.remove(request)


@pytest.mark.parametrize("frame", [FRAME[::-1], FRAME.set_index(FRAME.index + 100), FRAME.assign(user_id=3)])
def test_row_numbers_that_are_not_the_frames_own_are_warned_of(fit, frame):
    with pytest.warns(UserWarning, match="ids are row numbers"):
        fit(frame, Y)


def test_a_plain_frame_gets_no_warning(fit):
    with warnings.catch_warnings(action="error"):
        fit(FRAME, Y).remove(3)


@pytest.mark.parametrize(
    ("asked", "other"),
    [
        ("ann@example.org", "Ann@example.org"),
        ("Zoë", unicodedata.normalize("NFD", "Zoë")),
        ("7", "7.0"),
        ("7", "007"),
        ("bo", "bo\u200b "),
    ],
)
def test_lookalikes_that_remain_are_named(fit, asked, other):
    model = fit(X, Y, [asked, other, *(f"7{row}" for row in range(38))])
    with pytest.warns(UserWarning, match="remains"):
        assert model.remove(asked).lookalikes == (other,)
    with pytest.raises(CircuitError, match="looks alike"):
        model.remove(f" {asked}")
    assert model.remove([asked, other]).lookalikes == ()


def test_a_dry_run_changes_nothing_and_unknown_ids_can_be_skipped(fit):
    model = fit(X, Y, [f"u{row // 2}" for row in range(40)])
    trial = model.remove(["u1", "ghost"], skip_unknown=True, dry_run=True)
    assert (trial.ids, trial.unknown, trial.rows, trial.total_rows, trial.dry_run) == (
        ("u1",),
        ("ghost",),
        2,
        0,
        True,
    )
    done = model.remove(["u1", "ghost"], skip_unknown=True)
    assert (done.ids, done.unknown, done.total_rows, done.dry_run) == (("u1",), ("ghost",), 2, False)


def test_a_removed_id_comes_back_only_when_that_is_asked_for(fit):
    model = fit(X, Y, [f"u{row}" for row in range(40)])
    model.remove("u1")
    with pytest.raises(CircuitError, match="'u1' was removed"):
        model.add(X[:2], Y[:2], ["new", "u1"])
    with pytest.raises(CircuitError, match="need ids"):
        model.add(X[:2], Y[:2])
    assert model.add(X[:3], Y[:3], ["u1", "u2", "u1"], allow_removed=True).added == ("u1", "u2")
    assert model.remove(["u1", "u2"]).rows == 4


def test_row_numbers_go_on_counting(fit):
    model = fit(X, Y)
    model.remove(39)
    assert list(map(int, model.add(X[:2], Y[:2]).added)) == [40, 41]
    model.add(X[:1], Y[:1], [43])
    with pytest.raises(CircuitError, match="some row's id"):
        model.add(X[:1], Y[:1])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sample_weight": [1, -1]}, "not negative.*row 2"),
        ({"sample_weight": [1, np.nan]}, "row 2 is nan"),
        ({"y": [0, 2]}, "not among the declared classes"),
        ({"X": X[:2, :4]}, "features"),
        ({"X": X[:2] * np.inf}, "infinity"),
        ({"X": np.ones((2, 5)) * [1, 1, 1e14, 1, 1]}, r"column (2|'X\[2\]'), up to 1e\+14.*raise lam"),
        ({"ids": ["a"]}, "2 rows but 1 ids"),
    ],
)
def test_a_bad_addition_changes_nothing(fit, change, message):
    model = fit(X, Y)
    with pytest.raises(CircuitError, match=message):
        model.add(**{"X": X[:2], "y": [0, 1], **change})
    assert list(map(int, model.add(X[:1], Y[:1]).added)) == [40]
    assert model.remove(40).rows == 1 and (not hasattr(model, "verify") or model.verify().ok)
