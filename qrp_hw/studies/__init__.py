"""Numerical studies of concentration, memory, noise and pattern storage, compared with theory."""
