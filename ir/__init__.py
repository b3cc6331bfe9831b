"""What a circuit is: nodes, ops, the verifier, and passes that need only the graph."""
