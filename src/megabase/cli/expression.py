"""megabase expression."""

from megabase.cli.shared import group

app = group("Normalise, correct, test and cluster expression data.")
