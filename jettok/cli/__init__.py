"""The `jettok` command line, with one module for each command.

The commands import heavy libraries inside their functions, so that `--help` is quick.
"""
