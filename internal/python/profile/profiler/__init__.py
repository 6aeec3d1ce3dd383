"""Profiles a data file inside a sandbox. Only xlsx and Parquet need a package."""
