"""The Python DSL: traced tensors and the functions on them."""
