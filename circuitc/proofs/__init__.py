"""From a circuit to what a prover takes: `cc.fixed_point`, `cc.r1cs`, and iden3's files."""
