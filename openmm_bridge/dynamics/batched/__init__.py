"""The batched engine: Numba kernels that hold sixteen replicas in the lanes of each SIMD value."""
