"""Formats in and out: the only place that opens a file of the user's."""
