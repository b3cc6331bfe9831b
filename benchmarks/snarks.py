"""Runs snarkjs and circom, from the folder that `make test-all` and `make bench` install them in."""

import json
import os
import secrets
import shutil
import subprocess
from pathlib import Path

TOOLS = Path(os.environ.get("CIRCUITC_PROOF_TOOLS", Path(__file__).parents[1] / ".venv/proof-tools"))
MODULES = TOOLS / "node_modules"
POWER = 11  # the proofs here have at most 2¹¹ constraints

# Loads the WebAssembly once, and times a witness up to the bytes of its file.
_WITNESS = """
const [name, input, repeats] = process.argv.slice(1), fs = require("fs");
require(`./${name}_js/witness_calculator.js`)(fs.readFileSync(`${name}_js/${name}.wasm`)).then(async run => {
  const values = JSON.parse(input);
  let best = Infinity, bytes;
  for (let turn = 0; turn < repeats; turn++) {
    const start = performance.now();
    bytes = await run.calculateWTNSBin(values, false);
    best = Math.min(best, performance.now() - start);
  }
  fs.writeFileSync(`${name}.wtns`, bytes);
  console.log(best / 1000);
});
"""


def run(*command: object, folder: Path) -> str:
    result = subprocess.run(list(map(str, command)), cwd=folder, capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(f"{command[:3]} failed:\n{result.stdout}{result.stderr}")
    return result.stdout


def snarkjs(words: str, *files: object, folder: Path) -> str:
    return run(MODULES / ".bin/snarkjs", *words.split(), *files, folder=folder)


def powers_of_tau() -> Path:
    """Made once, in some minutes. With one contributor it serves for tests alone."""
    path = TOOLS / f"tau{POWER}.ptau"
    if not path.exists():
        snarkjs(f"powersoftau new bn128 {POWER} first.ptau", folder=TOOLS)
        snarkjs(f"powersoftau contribute first.ptau second.ptau -e={secrets.token_hex()}", folder=TOOLS)
        snarkjs("powersoftau prepare phase2 second.ptau third.ptau", folder=TOOLS)
        (TOOLS / "third.ptau").rename(path)
        for name in ("first", "second"):
            (TOOLS / f"{name}.ptau").unlink()
    return path


def set_up(name: str, folder: Path) -> None:
    snarkjs(f"groth16 setup {name}.r1cs", powers_of_tau(), f"{name}.zkey", folder=folder)
    snarkjs(f"zkey export verificationkey {name}.zkey {name}.key.json", folder=folder)


def prove(name: str, folder: Path) -> None:
    snarkjs(f"groth16 prove {name}.zkey {name}.wtns {name}.proof.json {name}.public.json", folder=folder)


def public(name: str, folder: Path) -> list[str]:
    return json.loads((folder / f"{name}.public.json").read_text())


def verify(name: str, folder: Path) -> None:
    snarkjs(f"groth16 verify {name}.key.json {name}.public.json {name}.proof.json", folder=folder)


def circom(name: str, source: str, folder: Path, libraries: tuple[str, ...]) -> None:
    """Writes name.r1cs, fully simplified, and the WebAssembly for its witnesses."""
    includes = "".join(f'include "{library}.circom";\n' for library in libraries)
    (folder / f"{name}.circom").write_text(f"pragma circom 2.1.0;\n{includes}{source}")
    # This build of circom sees only what is under its folder.
    shutil.copytree(MODULES / "circomlib/circuits", folder / "circomlib", dirs_exist_ok=True)
    options = "--O2", "--r1cs", "--wasm", "-l", "circomlib"
    run(MODULES / ".bin/circom2", f"{name}.circom", *options, folder=folder)


def circom_witness(name: str, inputs: dict[str, list[int]], folder: Path, repeats: int = 1) -> float:
    """Writes name.wtns, and gives the least time that computing its bytes took."""
    values = json.dumps({key: list(map(str, own)) for key, own in inputs.items()})
    return float(run("node", "-e", _WITNESS, name, values, repeats, folder=folder))


def constraints(name: str, folder: Path) -> int:
    return int(snarkjs(f"r1cs info {name}.r1cs", folder=folder).split("Constraints:")[1].split()[0])


POSEIDON_CHAIN = """
template Chain(n) {
    signal input seed, items[n];
    signal output digest;
    signal digests[n + 1];
    digests[0] <== seed;
    for (var i = 0; i < n; i++) digests[i + 1] <== Poseidon(2)([digests[i], items[i]]);
    digest <== digests[n];
}
component main = Chain(20);
"""

if __name__ == "__main__":
    powers_of_tau()
