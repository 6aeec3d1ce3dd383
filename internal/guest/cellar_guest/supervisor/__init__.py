"""The process that owns a sandbox's kernels, commands and files, and runs no user code."""
