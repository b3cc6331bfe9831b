"""The certifier: a proof that a loss is smooth and convex for all scores, with its constants."""

from circuitc.ir.passes.certify.composition import Convexity, prove_convex
from circuitc.ir.passes.certify.errors import CertificationError, NotConvexError
from circuitc.ir.passes.certify.proof import Certificate, certify

__all__ = ["Certificate", "CertificationError", "Convexity", "NotConvexError", "certify", "prove_convex"]
