"""`circuitc model`: keep a model that honours deletion requests."""

from circuitc.cli.model.arguments import configure

__all__ = ["configure"]
