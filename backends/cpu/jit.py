"""LLVM text to machine code in this process, through the disk cache."""

import ctypes
import functools
import hashlib
import importlib
import os
import re
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

from circuitc.backends.cpu import cache
from circuitc.backends.cpu.host import Host, host
from circuitc.backends.memory import memory_bytes
from circuitc.backends.rings import intervals

# Functions that generated code may call beyond the C library, each with a way to find its address.
_IMPORTS: dict[str, Callable[[], int]] = {
    intervals.CALLBACK_NAME: intervals.callback_address,
    "circuitc_complex_erf": lambda: _scipy_address("scipy.special.cython_special", "__pyx_fuse_0erf"),
    "circuitc_dgemm": lambda: _scipy_address("scipy.linalg.cython_blas", "dgemm"),
    "circuitc_dsyrk": lambda: _scipy_address("scipy.linalg.cython_blas", "dsyrk"),
    "circuitc_sgemm": lambda: _scipy_address("scipy.linalg.cython_blas", "sgemm"),
    "circuitc_ssyrk": lambda: _scipy_address("scipy.linalg.cython_blas", "ssyrk"),
    "circuitc_dgetrf": lambda: _scipy_address("scipy.linalg.cython_lapack", "dgetrf"),
    "circuitc_dgetrs": lambda: _scipy_address("scipy.linalg.cython_lapack", "dgetrs"),
    "circuitc_sgetrf": lambda: _scipy_address("scipy.linalg.cython_lapack", "sgetrf"),
    "circuitc_sgetrs": lambda: _scipy_address("scipy.linalg.cython_lapack", "sgetrs"),
}

_lock = threading.RLock()


def _before_fork() -> None:
    """A child must not inherit a lock, or LLVM's state, from the middle of another thread's compile."""
    _lock.acquire()
    # These wait for the imports that a compile makes outside the lock.
    _llvm()
    memory_bytes()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_lock.release, after_in_child=_lock.release)


class Library:
    """Loaded machine code. Its functions can be called for as long as this object lives."""

    def __init__(self, description: dict[str, Any], code: bytes) -> None:
        llvm = _llvm()
        self.metadata: dict[str, Any] = description["metadata"]
        for name in description["imports"]:
            llvm.add_symbol(name, _IMPORTS[name]())
        empty = llvm.parse_assembly("")
        self._engine = llvm.create_mcjit_compiler(empty, _machine(host(), 1))
        self._engine.remove_module(empty)  # compiling even that would take longer than loading our code
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()

    def address(self, name: str) -> int:
        address = self._engine.get_function_address(name)
        assert address, f"no function {name} was exported"
        return address


_loaded: weakref.WeakValueDictionary[tuple[Path, str], Library] = weakref.WeakValueDictionary()


def load(
    key: str | None, generate: Callable[[], tuple[str, dict[str, Any]]], optimise: bool = True
) -> Library:
    """The library for `key`. `generate` gives LLVM text and JSON metadata, and runs only on a miss.

    With no key, the generated text is the key. Without `optimise`, code generation is quick and plain.
    """
    import llvmlite

    generate = functools.cache(generate)
    identity = (key or generate(), optimise, host(), llvmlite.__version__, cache.compiler_digest())
    name = hashlib.sha256(repr(identity).encode()).hexdigest()
    with _lock:
        loaded = _loaded.get((cache.folder(), name))
        if loaded is not None:
            return loaded
        entry = cache.read(name)
        if entry is None:
            text, metadata = generate()
            imports = sorted(set(re.findall(r"^declare .*@(\w+)\(", text, re.MULTILINE)) & set(_IMPORTS))
            entry = {"metadata": metadata, "imports": imports}, machine_code(text, optimise)
            cache.write(name, *entry)
        library = _loaded[cache.folder(), name] = Library(*entry)
        return library


def machine_code(text: str, optimise: bool = True) -> bytes:
    """Generated code is already in its final shape, so LLVM only selects and schedules instructions."""
    llvm = _llvm()
    # After an exception the collector might free the context before its module, and that crashes.
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        machine = _machine(host(), 2 if optimise else 1)
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        return machine.emit_object(module)


@functools.cache
def _llvm() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm


def _machine(target: Host, level: int) -> Any:
    architecture = _llvm().Target.from_triple(_llvm().get_process_triple())
    relocation = "static" if architecture.name.startswith("x86") else "default"
    return architecture.create_target_machine(
        cpu=target.cpu,
        features=target.features,
        opt=level,
        reloc=relocation,
        codemodel="jitdefault",
        jit=True,
    )


def _scipy_address(module: str, name: str) -> int:
    capsule = importlib.import_module(module).__pyx_capi__[name]
    get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    return get_pointer(capsule, get_name(capsule))
