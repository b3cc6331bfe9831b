"""Constraints, witnesses and Groth16 proofs against circom, and the growth to a million constraints."""

import resource
import runpy
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import harness
import numpy as np
import snarks
from numpy.polynomial import chebyshev

import circuitc as cc

EXAMPLES = Path(__file__).parents[1] / "examples"
BITS = 8
TANH_REACH, TANH_DEGREE = 4, 15  # the least degree at which the peer's tanh is within 2^−BITS
TANH_BITS = 10  # of the peer's polynomial

# Written as a careful user of circom would: each neuron has its own width, and nothing is rescaled that fits.
NETWORK = """
template Signed(n) {{  // the bits of x, which has n beside its sign; the last is 1 if x >= 0
    signal input x;
    signal output bits[n + 1] <== Num2Bits(n + 1)(x + (1 << n));
}}
template Shift(n, k) {{
    signal input x;
    signal output y;
    signal bits[n + 1] <== Signed(n)(x + (1 << (k - 1)));
    var total = -(1 << (n - k));
    for (var i = k; i <= n; i++) total += bits[i] * (1 << (i - k));
    y <== total;
}}
template Relu(n) {{
    signal input x;
    signal output y;
    signal bits[n + 1] <== Signed(n)(x);
    y <== x * bits[n];
}}
template Tanh(n) {{  // clamps, and takes an odd polynomial by Horner's rule
    signal input x;
    signal output y;
    var c[{terms}] = {coefficients};
    var one = 1 << {t_bits};
    signal t <== Shift(n, {dropped})(x);
    signal over <== Relu(n - {dropped} + 1)(t - one);
    signal under <== Relu(n - {dropped} + 1)(-t - one);
    signal u <== t - over + under;
    signal square <== u * u;
    signal sums[{terms}];
    sums[0] <== c[0];
    for (var i = 1; i < {terms}; i++) sums[i] <== sums[i - 1] * square + c[i];
    y <== sums[{terms} - 1] * u;
}}
template Network() {{
    signal input image[64];
    signal output logits[10];
    var w[16][64] = {hidden};
    var b[16] = {hidden_bias};
    var widths[16] = {widths};
    var v[10][16] = {output};
    var c[10] = {output_bias};
    signal hidden[16];
    for (var j = 0; j < 64; j++) _ <== Num2Bits({bits} + 1)(image[j]);
    for (var i = 0; i < 16; i++) {{
        var total = b[i];
        for (var j = 0; j < 64; j++) total += w[i][j] * image[j];
        hidden[i] <== {activation}(widths[i])(total);
    }}
    for (var i = 0; i < 10; i++) {{
        var total = c[i];
        for (var j = 0; j < 16; j++) total += v[i][j] * hidden[j];
        logits[i] <== total;
    }}
}}
component main = Network();
"""


def counted(case: str, ours: int, theirs: int) -> None:
    print(f"| {case} | {ours:,} | circom | {theirs:,} | {theirs / ours:.3g} |", flush=True)


def hashes(folder: Path) -> None:
    chain = runpy.run_path(str(EXAMPLES / "poseidon.py"))["chain"]

    def start() -> Any:
        return cc.r1cs(cc.trace(chain, seed=(), items=(20,)))

    system, seed, items = start(), 3**150, [5**100 + n for n in range(20)]
    theirs = harness.timed(lambda: snarks.circom("chain", snarks.POSEIDON_CHAIN, folder, ("poseidon",)))
    counted("20 Poseidon hashes: constraints", len(system), snarks.constraints("chain", folder))
    ours = harness.timed(lambda: start().write(folder / "ours.r1cs"))
    harness.row("20 Poseidon hashes: compiling", ours, "circom, itself in WebAssembly", theirs)

    def integers() -> None:
        system.witness(seed, items)

    direct, listed, peer = harness.best_in_turns(
        lambda: harness.best_time(lambda: system.witness_bytes(seed, items), 100),
        lambda: harness.best_time(integers, 100),
        lambda: snarks.circom_witness("chain", {"seed": [seed], "items": items}, folder, 100),
        turns=3,
    )
    first = snarks.circom_witness("chain", {"seed": [seed], "items": items}, folder)
    # The output is the second wire, after 76 bytes of headers.
    assert (folder / "chain.wtns").read_bytes()[76:140] == system.witness_bytes(seed, items)[76:140]
    harness.row("one witness, to the file's bytes", 1e3 * direct, "circom, warm", 1e3 * peer, "ms")
    harness.row("one witness, to the file's bytes", 1e3 * direct, "circom's first call", 1e3 * first, "ms")
    harness.row("one witness, as Python's integers", 1e3 * listed, "circom, warm", 1e3 * peer, "ms")


def in_circom(params: dict[str, np.ndarray], activation: str) -> str:
    def whole(values: Any, scale: int) -> Any:
        return np.frompyfunc(lambda value: round(float(value) * 2**scale), 1, 1)(values)

    series = chebyshev.chebinterpolate(lambda t: np.tanh(TANH_REACH * t), 200)[: TANH_DEGREE + 1]
    coefficients = whole(chebyshev.cheb2poly(series)[::-2], TANH_BITS + 2)
    weight_bits = BITS + 3  # as cc.fixed_point chooses for these weights
    scale = BITS + weight_bits
    weights, bias = whole(params["hidden"], weight_bits), whole(params["hidden_bias"], scale)
    sizes = np.maximum(
        *(np.maximum(side * weights, 0).sum(1) * 2 ** (BITS + 1) + abs(bias) for side in (1, -1))
    )
    least_width = 0 if activation == "Relu" else scale + TANH_REACH.bit_length() - 1
    hidden_scale = scale if activation == "Relu" else TANH_BITS + 2 + TANH_BITS * TANH_DEGREE
    return NETWORK.format(
        bits=BITS,
        activation=activation,
        hidden=weights.tolist(),
        hidden_bias=bias.tolist(),
        widths=[max(size.bit_length(), least_width) for size in sizes],
        output=whole(params["output"], weight_bits).tolist(),
        output_bias=whole(params["output_bias"], hidden_scale + weight_bits).tolist(),
        terms=len(coefficients),
        coefficients=[own << 2 * TANH_BITS * at for at, own in enumerate(coefficients)],
        t_bits=TANH_BITS,
        dropped=scale + TANH_REACH.bit_length() - 1 - TANH_BITS,
    )


def through_torch(params: dict[str, np.ndarray]) -> cc.Circuit:
    import torch

    model = torch.nn.Sequential(torch.nn.Linear(64, 16), torch.nn.Tanh(), torch.nn.Linear(16, 10))
    names = {"0.weight": "hidden", "0.bias": "hidden_bias", "2.weight": "output", "2.bias": "output_bias"}
    model.load_state_dict({name: torch.tensor(params[own]) for name, own in names.items()})
    return cc.from_torch(model, torch.zeros(64))


def network(activation: str, folder: Path) -> None:
    example = runpy.run_path(str(EXAMPLES / "prove_digit.py"))
    params = example["train"](cc.nn.relu if activation == "Relu" else cc.tanh)
    images, labels = (example[name][example["TRAINING_IMAGES"] :] for name in ("images", "labels"))
    if activation == "Relu":
        case, circuit = "ReLU", cc.trace(lambda image: example["logits"](params, image), image=(64,))
    else:
        case, circuit = "tanh, from PyTorch", through_torch(params)
    system = cc.r1cs(cc.fixed_point(circuit, {circuit.input_names[0]: (0, 1)}, bits=BITS))
    ours, floats = system.outputs(system.witness(images)), cc.compile(circuit)(images)
    right = [f"{100 * np.mean(own.argmax(1) == labels):.2f}%" for own in (ours, floats)]
    print(f"| {case}: accuracy | {right[0]} | floats | {right[1]} | – |")

    system.write(folder / "ours.r1cs")
    system.write_witness(system.witness(images[0]), folder / "ours.wtns")
    snarks.circom("theirs", in_circom(params, activation), folder, ("bitify",))
    counted(f"{case}: constraints", len(system), snarks.constraints("theirs", folder))
    theirs = snarks.circom_witness(
        "theirs", {"image": (images[0] * 2**BITS).astype(int).tolist()}, folder, 100
    )
    seconds = harness.best_time(lambda: system.witness_bytes(images[0]), 100)
    harness.row(f"{case}: witness", 1e3 * seconds, "circom, warm", 1e3 * theirs, "ms")
    for title, step in (("setup", snarks.set_up), ("proof", snarks.prove), ("verifying", snarks.verify)):
        mine, other = (harness.timed(partial(step, name, folder)) for name in ("ours", "theirs"))
        harness.row(f"{case}: snarkjs's {title}", mine, "circom's system", other)
    for name in ("ours", "theirs"):
        prime = system.ring.modulus
        logits = np.array(
            [(int(own) + prime // 2) % prime - prime // 2 for own in snarks.public(name, folder)], float
        )
        logits *= np.abs(floats[0]).max() / np.abs(logits).max()
        assert np.abs(logits - floats[0]).max() < 0.1, name


def write_many(constraints: int) -> None:
    """In a process of its own, for its peak memory: rounds of x ↦ (x + c)⁵, each with its own constant."""
    constants = np.array([pow(3, 1000 + n, 2**253) for n in range(-(-constraints // 3))], object)
    circuit = cc.trace(lambda x: cc.scan(lambda y, c: ((y + c) ** 5, None), x, constants)[0], x=())
    cc.r1cs(cc.trace(lambda x: x * x, x=()))  # imports are no part of the time

    with tempfile.TemporaryDirectory() as folder:
        start = time.process_time()
        system = cc.r1cs(circuit)
        system.write(Path(folder) / "m.r1cs")
        seconds = time.process_time() - start
        system.write_witness(system.witness(7), Path(folder) / "m.wtns")
    assert len(system) >= constraints
    print(seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9)


def growth() -> None:
    (small, _), (large, peak) = (
        map(float, subprocess.check_output([sys.executable, __file__, str(count)]).split())
        for count in (100_000, 1_000_000)
    )
    print(
        f"\nA million constraints are written in {large:.3g} s of processor time, which is "
        f"{large / small:.3g} times the {small:.3g} s for 100,000. With the witness they take {peak:.2g} GB."
    )


def main() -> None:
    growth()  # first, as a child starts from the peak memory of its parent
    harness.heading(f"Proofs: Poseidon, and networks of 64-16-10 on digits at {BITS} bits")
    with tempfile.TemporaryDirectory() as folder:
        hashes(Path(folder))
        for activation in ("Relu", "Tanh"):
            network(activation, Path(folder))


if __name__ == "__main__":
    write_many(int(sys.argv[1])) if sys.argv[1:] else main()
