"""Tests of gene sets on the samples, for any command that fits a design to a matrix.

A command declares these options, which are then taken from its call, and the output `SETS`:

    gene_sets: GeneSetsInput = None,
    set_test: SetMethod = "fry",
    min_size: MinSize = 15,
    max_size: MaxSize = 500,
    set_max_missing: SetMaxMissing = 0.2,  # optional
    id_map: IdMap = None,  # optional

It calls `sets = sets_to_test(run, contrasts)` before its long work, and later, unless that gave
None, `found = run_set_tests(run, sets, matrix, design, contrasts, fdr=fdr)`. Its page gets
`found.headlines()`, `found.sections()` and `found.methods()`.
"""

from collections.abc import Sequence
from functools import partial
from typing import Annotated

import numpy as np
import pandas as pd

from megabase.core.errors import examples, plural, require
from megabase.core.notices import note_dropped, notify, say
from megabase.core.options import Input, Option
from megabase.io.tables.gene_sets import GeneSets
from megabase.runtime.analysis import current_call
from megabase.runtime.run import Run
from megabase.stats.blocks import Blocks
from megabase.stats.fdr import benjamini_hochberg
from megabase.stats.linear_models import Weights
from megabase.stats.set_tests import Rotated, SetTest, camera, fry, rotate
from megabase.stats.tails import LOG_10
from megabase.study.design import Contrast, Design
from megabase.study.gene_sets import Matched, Sets, gene_names, match_sets, read_sets, varying
from megabase.study.matrix import Matrix
from megabase.study.set_results import SetResults
from megabase.study.subjects import BlockMeans

SETS = "sets.tsv"
GeneSetsInput = Annotated[
    GeneSets | None,
    Input("A GMT file: also test its gene sets, on the samples. In Python, also lists by name."),
]
SetMethod = Annotated[
    str,
    Option(
        "fry asks whether a gene set changes; camera, whether it changes more than other genes.",
        choices=("fry", "camera"),
    ),
]
SetMaxMissing = Annotated[
    float,
    Option("Gene sets go without features that lack more than this share.", least=0, most=1),
]

_MAX_MISSING, _LEADING_GENES = 0.2, 10


def sets_to_test(run: Run, contrasts: Sequence[Contrast]) -> Sets | None:
    """The command's gene sets, if it was given any. A contrast must have a direction for them."""
    if current_call.get().arguments["gene_sets"] is None:
        return None
    whole = [own.name for own in contrasts if len(own.parts) > 1]
    reason = f"Gene sets go up or down, and {examples(whole)} has no single direction"
    require(len(whole) < len(contrasts), f"{reason}. Give --contrast as COLUMN:LEVEL:BASE.")
    if whole:
        notify(f"{reason}, so they are tested only for the other contrasts.")
    return read_sets(run)


def run_set_tests(
    run: Run,
    sets: Sets,
    data: Matrix,
    design: Design,
    contrasts: Sequence[Contrast],
    *,
    fdr: float,
    weights: Weights | None = None,
    blocks: Blocks | None = None,
    between: BlockMeans | None = None,
    trend: bool = False,
    file: str | None = SETS,
) -> SetResults:
    """Test the sets for each contrast that has a direction, and write their table to `file`.

    `data` is on the scale of the model, with the design's samples. Its features are matched to
    genes as `gene_names` says, and each gene counts once however many features it has. The
    contrasts of `between` are tested on its means.
    """
    options = run.record["parameters"]
    method, ids = options["set_test"], data.features.index
    run.require_memory(3 * data.values.nbytes, "Testing gene sets")
    names = gene_names(sets, data.features, data.name)
    usable = varying(data.values, ids, options.get("set_max_missing", _MAX_MISSING))
    rows = np.intersect1d(np.flatnonzero(usable), names.index)
    require(len(rows) > 2, f"Too few features of {data.name} are left to test gene sets.")
    tables, ranked, matched = {}, {}, None
    for contrast in (own for own in contrasts if len(own.parts) == 1):
        rotation = partial(rotate, contrast=contrast.weights[0], rows=rows, backend=run.backend)
        if between and any(own is contrast for own in between.contrasts):
            notify(f"{contrast.name} compares blocks, so gene sets are tested on their means.")
            rotated = rotation(between.values, between.design, weights=between.weights)
        else:
            rotated = rotation(data.values, design.matrix, weights=weights, blocks=blocks)
        is_known = ~np.isnan(rotated.effects) & (rotated.variance > 0)
        note_dropped("feature", f"for gene sets: no test of {contrast.name}", ids[rows[~is_known]])
        if matched is None or not np.array_equal(matched.rows, rows[is_known]):
            matched = match_sets(sets, names, np.isin(np.arange(len(ids)), rows[is_known]))
        rotated = rotated.rows(is_known)
        means = np.nanmean(data.values, axis=1)[matched.rows] if trend else None
        test = fry if method == "fry" else camera
        found = test(rotated, matched.features, matched.members, means)
        tables[contrast.name] = table = _table(matched, rotated, found)
        ranked[contrast.name] = matched, found.gene_scores
        count = int((table["fdr"] <= fdr).sum())
        say(f"{contrast.name}: {count:,} of {len(table):,} gene sets pass FDR {fdr:g} ({method}).")
    if matched is not None and matched.features.nnz > len(matched.genes):
        notify(
            f"In gene sets, the {plural(len(matched.rows), 'feature')} of "
            f"{plural(len(matched.genes), 'gene')} were averaged, so that each gene counts once."
        )
    results = SetResults(method, sets, tables, ranked, fdr, labelled=len(contrasts) > 1)
    if file is not None:
        run.write_table(file, table := results.table)
        run.summarise(sets_tested=len(table), sets_significant=int((table["fdr"] <= fdr).sum()))
    return results


def _table(matched: Matched, rotated: Rotated, found: SetTest) -> pd.DataFrame:
    sizes, genes, leading = np.diff(matched.members.indptr), matched.genes.to_numpy(object), []
    for at, t in enumerate(found.t):
        own = matched.genes_of(at)
        strength = found.gene_scores[own] * np.sign(t)
        best = np.argsort(-strength, kind="stable")[:_LEADING_GENES]
        leading.append(",".join(genes[own[best[strength[best] > 0]]]))
    table = pd.DataFrame(
        {
            "gene_set": matched.names,
            "size": sizes.astype(np.int64),
            "pval": np.exp(found.log_p),
            "fdr": benjamini_hochberg(np.exp(found.log_p)),
            "direction": np.where(found.t < 0, "down", "up"),
            "t": found.t,
            "neg_log10_pval": np.abs(found.log_p) / LOG_10,
            "mean_log_fc": matched.members @ (matched.features @ rotated.effects) / sizes,
            "correlation": found.correlation,
            "leading_genes": leading,
        }
    )
    order = ["neg_log10_pval", "gene_set"]
    return table.sort_values(order, ascending=[False, True], ignore_index=True)
