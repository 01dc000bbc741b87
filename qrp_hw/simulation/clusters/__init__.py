"""The cluster engine: each local observable of a wide step from a few qubits around it."""
