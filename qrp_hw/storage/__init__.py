"""The stored run: its files, schemas and hashes."""
