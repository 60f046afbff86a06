"""megabase signatures."""

from megabase.cli.shared import group

app = group("Mutational signatures and single-cell programs.")
