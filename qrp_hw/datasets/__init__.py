"""Time series, supervised tasks and the standard benchmark tasks."""
