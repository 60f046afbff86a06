"""The device, the runner of work units, resume and the run record."""
