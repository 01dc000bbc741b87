"""Start, resume and collect runs on any backend."""
