"""megabase epigenome."""

from megabase.cli.epigenome import binding, cpgs, enhancers, histones, sequence, tracks
from megabase.cli.shared import group

app = group("Methylation, chromatin signal, enhancers, motifs and sequence models.")
for part in (cpgs, tracks, histones, enhancers, binding, sequence):
    part.register(app)
