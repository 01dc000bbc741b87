"""The `Backend` interface, and its implementations for the simulators and IBM's devices."""
