"""Quantum channels as memories: constructing channels that store patterns, and analysing them."""
