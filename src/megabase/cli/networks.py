"""megabase networks."""

from megabase.cli.shared import group

app = group("Gene regulatory networks.")
