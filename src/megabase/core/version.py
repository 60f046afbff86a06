"""The release number. It is part of a run's identity, so work is not shared across releases."""

VERSION = "0.1.0"
