"""Exported C, built with every warning as an error, and called like an evaluator."""

import ctypes
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

import circuitc as cc
from circuitc.backends.rings.builder import WORD_DTYPES

needs_gcc = pytest.mark.skipif(not shutil.which("gcc"), reason="gcc is not installed")


class CFault(Exception):
    pass


def built(circuit, ring=None, level="-O1"):
    """A function of one point."""
    ring = ring or cc.rings.Float64()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "circuit.c").write_text(cc.export(circuit, "c", ring), encoding="ascii")
        command = f"gcc -std=c99 -pedantic -Wall -Werror {level} -shared -fPIC circuit.c -o circuit.so -lm"
        result = subprocess.run(command.split(), cwd=folder, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        library = ctypes.CDLL(str(Path(folder, "circuit.so")))
    library.circuit_work_bytes.restype = ctypes.c_size_t
    held = WORD_DTYPES[ring.word] if ring.dtype.kind == "u" else ring.dtype

    def evaluate(*arguments):
        inputs = [
            np.array(value, np.int64 if node.control else held, order="C")
            for node, value in zip(circuit.inputs, arguments, strict=True)
        ]
        outputs = [
            np.full(node.shape, 77) if node.control else np.full(node.shape + ring.element_shape, 77, held)
            for node in circuit.outputs
        ]
        work = np.full(library.circuit_work_bytes() + 64, 255, np.uint8)  # as floats, all NaN
        code = library.circuit_evaluate(
            *(ctypes.c_void_p(own.ctypes.data) for own in [*inputs, *outputs, work])
        )
        assert (work[-64:] == 255).all()
        if code:
            raise CFault(code)
        results = [
            own if node.control else own.astype(ring.dtype) for own, node in zip(outputs, circuit.outputs)
        ]
        return results[0] if len(results) == 1 else tuple(results)

    return evaluate
