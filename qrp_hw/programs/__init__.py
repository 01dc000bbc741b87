"""The description of a run: protocols, chunks, measurement bases, circuits and jobs."""
