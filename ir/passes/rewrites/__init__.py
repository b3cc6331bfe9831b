"""The passes behind `optimize`. Each rewrites one circuit, and leaves the bodies in it alone."""
