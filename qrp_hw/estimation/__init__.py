"""Estimation of Pauli expectation values from shots, with error mitigation."""
