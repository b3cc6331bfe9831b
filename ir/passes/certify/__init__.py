"""The certifier: a proof that a loss is smooth and convex, with its constants, on the whole real line."""

from circuitc.ir.passes.certify.errors import CertificationError, NotConvexError
from circuitc.ir.passes.certify.proof import Certificate, certify

__all__ = ["Certificate", "CertificationError", "NotConvexError", "certify"]
