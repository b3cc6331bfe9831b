"""Models written in the public DSL alone."""
