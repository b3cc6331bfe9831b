"""A circuit unrolled to scalar instructions, in an order that keeps few values alive."""
