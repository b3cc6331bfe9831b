"""Programs written against a release keep working: its names, its flags, and the programs of its docs."""

import json
import subprocess
import sys
from pathlib import Path

import public_names
import pytest

FOLDER = Path(__file__).parent
RELEASES = {"0d4b92e": FOLDER, "447fe0f": FOLDER / "447fe0f"}
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


def accepts_every_call(new, old):
    """Whether parameters `new` take every call that `old` took, with the same defaults."""
    by_name = {name: (kind, default) for name, kind, default in new}
    takes_keywords = any(kind == "VAR_KEYWORD" for _, kind, _ in new)
    for position, (name, kind, default) in enumerate(old):
        if kind.startswith("VAR"):
            kept = kind in [own for _, own, _ in new]
        elif kind in POSITIONAL:
            kept = [own[:2] for own in new[position : position + 1]] == [[name, kind]]
        else:
            kept = name in by_name or takes_keywords
        if not kept or (default is not None and name in by_name and by_name[name][1] != default):
            return False
    known = {name for name, _, _ in old}
    return all(name in known or default is not None or kind.startswith("VAR") for name, kind, default in new)


def test_a_changed_signature_is_noticed():
    old = [["x", "POSITIONAL_OR_KEYWORD", None], ["axis", "POSITIONAL_OR_KEYWORD", "0"]]
    assert accepts_every_call([*old, ["out", "KEYWORD_ONLY", "None"]], old)
    for new in (old[:1], old[::-1], [*old, ["out", "KEYWORD_ONLY", None]], [old[0], [*old[1][:2], "1"]]):
        assert not accepts_every_call(new, old)


@pytest.mark.parametrize("release", RELEASES)
def test_every_name_takes_the_arguments_that_it_took(release):
    released, current = json.loads((RELEASES[release] / "names.json").read_text()), public_names.surface()
    assert sorted(set(released) - set(current)) == []
    assert [
        name for name, old in released.items() if old and not accepts_every_call(current[name], old)
    ] == []


@pytest.mark.parametrize("release", RELEASES)
def test_every_command_keeps_its_flags(release):
    released, current = (
        json.loads((RELEASES[release] / "flags.json").read_text()),
        public_names.command_line(),
    )
    assert [(name, flag) for name, own in released.items() for flag in own if flag not in current[name]] == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "program",
    [
        pytest.param(path, id=f"{release}-{path.stem}")
        for release, folder in RELEASES.items()
        for path in sorted(folder.glob("programs/*.txt"))
    ],
)
def test_a_program_of_the_docs_runs(program, tmp_path):
    (tmp_path / "page.py").write_text(program.read_text())
    result = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
