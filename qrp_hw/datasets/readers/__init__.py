"""Read series and sequences from text, spreadsheet and binary files."""
