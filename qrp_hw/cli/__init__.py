"""The `qrp-hw` command line: parse arguments, call the library, and print the results."""
