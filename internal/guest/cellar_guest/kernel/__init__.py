"""The process that runs cells, as a notebook does."""
