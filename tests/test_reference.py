"""Every public function and class is on the reference page, and has a docstring whose example runs."""

import doctest
import importlib
import inspect
import re
from pathlib import Path

import numpy as np
import pytest
from public_names import MODULES, exported

import circuitc as cc

PAGE = Path(__file__).parents[1] / "docs/reference.md"


def short(module):
    return "cc.rings" if module.endswith("rings") else re.sub(r"^circuitc(?=$|\.(nn|optim)$)", "cc", module)


PUBLIC = {
    f"{short(module)}.{name}": value
    for module in MODULES
    for name, value in exported(module).items()
    if callable(value)
}


def test_the_page_lists_every_public_name():
    listed, module = set(), None
    for line in PAGE.read_text().splitlines():
        if heading := re.match(r"## `([\w.]+)`", line):
            module = heading[1]
        elif line.startswith("| `"):
            listed |= {f"{module}.{name}" for name in re.findall(r"`(\w+)`", line.split("|")[1])}
    assert sorted(listed) == sorted(PUBLIC)


@pytest.mark.parametrize("name", PUBLIC)
def test_the_docstring_is_whole_and_its_examples_run(name, tmp_path, monkeypatch):
    value, text = PUBLIC[name], inspect.getdoc(PUBLIC[name]) or ""
    wanted = ["Examples"]
    if not (inspect.isclass(value) and issubclass(value, Exception)) and inspect.signature(value).parameters:
        wanted += ["(Parameters|Attributes)"]
    if not inspect.isclass(value):
        wanted += ["(Returns|Raises)"]
    assert [section for section in wanted if not re.search(rf"^{section}\n---", text, re.MULTILINE)] == []

    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    module = importlib.import_module(value.__module__)
    for test in doctest.DocTestFinder().find(value, name, module, globs={"cc": cc, "np": np}):
        runner.run(test)
    assert runner.tries > 0 and runner.failures == 0
