"""Validation, files, threads and resource limits that all other packages share."""

import time

# The content cache compares this with the modification times of the source files.
IMPORT_TIMESTAMP = time.time()
