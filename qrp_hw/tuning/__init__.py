"""Search for reservoirs that suit a task."""
