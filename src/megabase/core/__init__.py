"""Errors, notices, the memory budget, progress and whole-or-nothing files."""
