"""The recorded cases. Each module's `list_cases` yields pairs of a name and a function.

The function takes no arguments, and runs in a temporary working directory. Its return value and
every file that it writes outside `inputs/` are recorded. A case with `/refusal/` in its name is
expected to raise `InputError` or `RunError`. Values under the key "text" are recorded as prose.
"""
