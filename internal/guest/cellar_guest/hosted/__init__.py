"""Runs cells inside the interpreter of a hosted service, which may allow no child process and no other folder."""
