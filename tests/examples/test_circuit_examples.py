import functools
import re
import runpy
from pathlib import Path


def run(name, capsys):
    namespace = runpy.run_path(
        str(Path(__file__).parents[2] / "examples" / f"{name}.py"), run_name="__main__"
    )
    return capsys.readouterr().out, namespace


def test_matrix_inverse(capsys):
    printed, _ = run("matrix_inverse", capsys)
    assert "determinant 1/186313420339200000" in printed
    assert "identity: True" in printed and "NumPy: True" in printed


def test_permanent(capsys):
    assert "derangements of 8: 14833; those that send 0 to 1: 2119" in run("permanent", capsys)[0]


def test_poseidon_against_plain_integers(capsys):
    printed, example = run("poseidon", capsys)

    def plain(left, right):
        state = [0, left, right]
        for number, constants in enumerate(example["ROUND_CONSTANTS"]):
            state = [value + constant for value, constant in zip(state, constants)]
            state = [value**5 if at == 0 or not 4 <= number < 61 else value for at, value in enumerate(state)]
            state = [sum(a * b for a, b in zip(row, state)) % example["PRIME"] for row in example["MIX"]]
        return state[0]

    # The value that circomlib gives.
    assert plain(1, 2) == 7853200120776062878684798364095072458815029376092732009249414926327459813530
    assert f"is {plain(1, 2)}\n" in printed and "4,800 constraints" in printed
    assert f"{functools.reduce(plain, range(21))}; satisfied: True" in printed


def test_sympy_mechanics_conserves_energy(capsys):
    assert float(re.search(r"energy drift: (\S+)", run("sympy_mechanics", capsys)[0])[1]) < 1e-7


def test_scipy_optimize_finds_the_minimum(capsys):
    distances = re.findall(r"minimum (\S+)", run("scipy_optimize", capsys)[0])
    assert len(distances) == 3 and max(map(float, distances)) < 1e-7


def test_cart_pole_swings_up(capsys):
    effort, defect = re.search(r"effort (\S+) .* defect (\S+)", run("cart_pole", capsys)[0]).groups()
    assert 50 < float(effort) < 70 and float(defect) < 1e-7
