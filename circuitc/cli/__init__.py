"""The `circuitc` command."""
