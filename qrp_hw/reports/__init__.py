"""Format results as text, tables, JSON, CSV and HTML, and write them to files."""
