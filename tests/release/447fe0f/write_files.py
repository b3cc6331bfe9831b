"""The record of how the release 447fe0f wrote the files beside this one. Run it only with that release.

Its one argument is that release's checkout.
"""

import json
import pickle
import re
import runpy
import sys
from pathlib import Path

import public_names

import circuitc as cc

FOLDER, CHECKOUT = Path(__file__).parent, Path(sys.argv[1])

public_names.MODULES.append("circuitc.pytorch")
(FOLDER / "names.json").write_text(json.dumps(public_names.surface()) + "\n")
(FOLDER / "flags.json").write_text(json.dumps(public_names.command_line()) + "\n")

for page in [CHECKOUT / "README.md", *(CHECKOUT / "docs").glob("*.md")]:
    program = "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE))
    earlier = FOLDER.parent / "programs" / f"{page.stem.lower()}.txt"
    if program and not (earlier.exists() and earlier.read_text() == program):
        (FOLDER / "programs" / earlier.name).write_text(program)

for name in ("guarded", "mixed"):
    circuit = cc.parse((FOLDER.parent / "circuits" / f"{name}.txt").read_text())
    (FOLDER / "circuits" / f"{name}.txt").write_text(str(circuit))
    for suffix, thing in {
        "": circuit,
        ".graph": circuit.to_networkx(),
        ".evaluator": cc.compile(circuit),
    }.items():
        (FOLDER / "circuits" / f"{name}{suffix}.pickle").write_bytes(pickle.dumps(thing))

cases, record = runpy.run_path(str(FOLDER / "sketches/cases.py")), {}
for name, (make, options, _, _) in cases["CASES"].items():
    sketch = cc.sketch(make(), **options)
    sketch.save(FOLDER / "sketches" / f"{name}.sketch")
    record[name] = cases["answers"](sketch, name)
(FOLDER / "sketches/answers.json").write_text(json.dumps(record) + "\n")

sketches = {name: cc.load_sketch(FOLDER / "sketches" / f"{name}.sketch") for name in cases["GROUPS"]}
record = {name: cases["interacting"](sketch, name) for name, sketch in sketches.items()}
(FOLDER / "sketches/interactions.json").write_text(json.dumps(record) + "\n")
