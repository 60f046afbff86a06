"""megabase compat: another tool's flags in, that tool's files out."""

from megabase.cli.compat import netzoopy, signatureanalyzer, tensorqtl
from megabase.cli.shared import group

app = group("Run a pipeline written for another tool, with its flags and its files.")
for peer in (tensorqtl, signatureanalyzer, netzoopy):
    peer.register(app)
