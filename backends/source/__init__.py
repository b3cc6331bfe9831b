"""The same kernels and ring algebra as the native code, written as Numba or C source for people to read."""
