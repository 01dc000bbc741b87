"""LLVM intrinsics that the numba kernels call."""
