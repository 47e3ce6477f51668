"""The compiled foundations: numba options, SIMD vectors, matrix products and counter-based random numbers."""
