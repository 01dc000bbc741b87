"""The job state machine, which drives every backend and alone writes job records."""
