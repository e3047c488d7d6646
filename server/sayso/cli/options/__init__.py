"""The declarations of commands and options. They import little, so that `--help` is quick."""
