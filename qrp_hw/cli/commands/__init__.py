"""The `qrp-hw` subcommands.

Typer derives each flag from a parameter's name, and prints a command's docstring as its help.
"""
