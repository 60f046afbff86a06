"""megabase predict."""

from megabase.cli.shared import group

app = group("Predict outcomes from one or many omics.")
