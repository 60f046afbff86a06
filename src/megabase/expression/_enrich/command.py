"""Gene set enrichment of a table of results."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Unpack

import numpy as np
import pandas as pd

from megabase.core.arrays import Booleans, Integers
from megabase.core.errors import InputError, require
from megabase.core.notices import note_dropped, notify, say
from megabase.core.options import Column, Duplicates, Fdr, Input, Option
from megabase.core.progress import progress
from megabase.expression._enrich.rankings import Ranking, read_ranking
from megabase.expression._enrich.report import ASSUMPTION, enrichment_page
from megabase.expression._enrich.sites import (
    columns_of,
    genes_of_sites,
    has_genes,
    lists_sites,
    read_sites,
)
from megabase.expression.results import RESULTS, DifferentialResult
from megabase.io.ids import match_ids
from megabase.io.tables.gene_sets import GeneSets, read_gene_list
from megabase.io.tables.table import Source, as_path, describe
from megabase.report import write_report
from megabase.runtime.analysis import analysis
from megabase.runtime.options import RunOptions
from megabase.runtime.run import Run
from megabase.runtime.start import start_run
from megabase.stats.fdr import benjamini_hochberg
from megabase.stats.gene_sets import (
    biased_over_representation,
    chances_by_sites,
    gsea,
    over_representation,
)
from megabase.study.gene_sets import of_size, read_sets
from megabase.study.nearby_genes import GtfInput
from megabase.study.options import Count

ENRICHMENT = "enrichment.tsv"
_SIGNS = {"both": 0, "up": 1, "down": -1}
_SITES = "sites.tsv"


@analysis("expression enrich")
def enrich(
    results: Annotated[Source | pd.Series | DifferentialResult, Input()],
    *,
    gene_sets: Annotated[GeneSets, Input()],
    method: Annotated[str, Option(choices=("gsea", "ora"))] = "gsea",
    rank_by: Column | None = None,
    signed: bool = True,
    contrast: Annotated[str | None, Option(metavar="TERM")] = None,
    id_map: Annotated[Source | None, Input()] = None,
    gtf: GtfInput = None,
    min_size: Count = 15,
    max_size: Count = 500,
    permutations: Annotated[int, Option(least=100, most=100_000_000)] = 10_000,
    fdr: Fdr = 0.05,
    top: Count | None = None,
    direction: Annotated[str, Option(choices=tuple(_SIGNS))] = "both",
    genes: Annotated[str | os.PathLike[str] | Sequence[str] | None, Input()] = None,
    duplicates: Duplicates = "error",
    **options: Unpack[RunOptions],
) -> pd.DataFrame:
    """Test gene sets: pre-ranked GSEA or over-representation.

    All genes of the results are the background. Regions or sites count for the gene with the
    nearest start, and both methods allow for genes having different numbers of them.

    Args:
        results: The folder, table or result of a test, another tool's table, or an .rnk file.
        gene_sets: A GMT file. In Python, also lists of genes by name.
        method: gsea (pre-ranked, as fgsea), or ora for over-representation among chosen genes.
        rank_by: The column of scores. Default: t, or the like.
        signed: Give an unsigned statistic, such as F, the sign of the fold change.
        contrast: Which of several in the results.
        id_map: Two columns: the results' IDs, and those of the gene sets.
        min_size: Fewest ranked genes in a set.
        max_size: Most ranked genes in a set.
        permutations: Random sets of each size.
        fdr: The false discovery rate at which sets count as significant, and ora chooses genes.
        top: For ora: choose this many genes by score, and not by FDR.
        direction: For ora: both, up or down.
        genes: For ora: a file of the chosen genes, one a line, or a table of chosen regions. In
            Python, also a list.

    Returns:
        A row for each tested set, with `pval` and `fdr`, the most significant first.

    Warning:
        Both methods take genes as independent, so a set of correlated genes gets too small a
        p-value, and sets are called even when the labels mean nothing. If you have the samples,
        use `test` with `gene_sets`.

    References:
        Subramanian et al. (2005), PNAS 102:15545. Korotkevich et al. (2021), bioRxiv 060012.
        Young et al. (2010), Genome Biology 11:R14.

    Example:
        >>> sets = megabase.expression.enrich("tested/results.tsv", gene_sets="hallmarks.gmt")
    """
    source = _table_of(results)
    if is_called := _holds_calls_only(source) and (gtf is not None or has_genes(source)):
        source, genes, method = _sites_beside(source, genes), os.fspath(source), "ora"
    require(
        method == "ora" or (top is None and genes is None and direction == "both"),
        "--top, --genes and --direction choose genes for --method ora. GSEA uses all genes.",
    )
    # As a list, the run would take the genes for paths.
    given = genes if isinstance(genes, str | os.PathLike | None) else np.array(list(genes), str)
    with start_run([ENRICHMENT], results=source, genes=given, method=method) as run:
        if is_called:
            notify(f"{genes} holds only calls, so ora compares their genes with those of {source}.")
        listed = read_sets(run)
        known = listed.genes
        reading: dict[str, Any] = {"rank_by": rank_by, "signed": signed, "contrast": contrast}
        reading |= {"id_map": id_map, "known": known}
        wanted = genes
        if gtf is None and not has_genes(source):
            ranking = read_ranking(source, duplicates=duplicates, **reading)
        else:
            ranking, label = read_sites(source, gtf=gtf, needs_scores=genes is None, **reading)
            if isinstance(genes, str | os.PathLike) and lists_sites(genes):
                wanted = genes_of_sites(genes, label, gtf, id_map)
        try:
            ranks = _ranks_of(known, listed.name, ranking, report=False)
        except InputError as error:
            if "sites" in ranking.genes or not lists_sites(source):
                raise
            raise InputError(f"{error} Regions and sites get their genes from --gtf.") from None
        most = min(max_size, len(ranking.genes) - 1)
        sets = of_size(listed.listed, ranks, min_size, most, "ranked")
        if method == "gsea":
            table = _gsea(run, ranking, sets, permutations)
        else:
            chosen = (
                _by_score(ranking, fdr, top, direction)
                if wanted is None
                else _listed(ranking, wanted)
            )
            table = _over_representation(ranking, sets, chosen)
            ranking.genes["chosen"] = chosen
        table.insert(3, "fdr", benjamini_hochberg(table["pval"].to_numpy()))
        table = table.sort_values(["pval", "gene_set"], ignore_index=True)
        run.write_table(ENRICHMENT, table)
        significant = int((table["fdr"] <= fdr).sum())
        run.summarise(genes=len(ranking.genes), tested=len(table), significant=significant)
        say(f"{significant:,} of {len(table):,} gene sets are enriched at FDR {fdr:g}.")
        notify(ASSUMPTION)
        write_report(run, lambda: enrichment_page(run, table, ranking.genes, sets, fdr))
        return table


def _table_of(results: Source | pd.Series | DifferentialResult) -> Source | pd.Series:
    if isinstance(results, DifferentialResult):
        return results.table
    if isinstance(results, str | os.PathLike) and as_path(results, "results").is_dir():
        table, sites = (as_path(results, "results") / name for name in (RESULTS, _SITES))
        return sites if sites.exists() and not table.exists() else table
    return results


def _holds_calls_only(source: Source | pd.Series) -> bool:
    """Whether it is the regions.tsv of a methylation run."""
    return {"chrom", "start", "end", "sites"} <= set(columns_of(source))


def _sites_beside(regions: Source | pd.Series, genes: object) -> Path:
    sites = Path(regions).with_name(_SITES) if isinstance(regions, str | os.PathLike) else None
    if genes is not None or sites is None or not sites.exists():
        raise InputError(
            f"{describe(regions, 'results')} holds only the regions that were called, and a test "
            f"needs all that could have been. Give the run's {_SITES} as the results, with "
            "--method ora and these regions' file as --genes."
        )
    return sites


def _ranks_of(genes: list[str], name: str, ranking: Ranking, *, report: bool) -> dict[str, int]:
    own, ranks = match_ids(
        genes,
        ranking.genes.index,
        noun="gene",
        left_name=name,
        right_name=ranking.name,
        report=False,
    )
    found = {genes[i]: rank for i, rank in zip(own.tolist(), ranks.tolist(), strict=True)}
    if report:
        note_dropped("gene", f"not in {ranking.name}", (g for g in genes if g not in found))
    else:
        notify(f"{len(found):,} of the {len(genes):,} genes in {name} are in {ranking.name}.")
    return found


def _gsea(run: Run, ranking: Ranking, sets: dict[str, Integers], permutations: int) -> pd.DataFrame:
    scores, ids = ranking.genes["score"], ranking.genes.index.to_numpy(object)
    require(scores.nunique() > 1, f"All genes of {ranking.name} have the same score.")
    if (tied := scores.duplicated(keep=False).mean()) > 0.05 and "sites" not in ranking.genes:
        notify(f"{tied:.0%} of the genes have tied scores, and are ranked by ID among those.")
    if scores.min() >= 0:
        notify("No score is negative, so only the sets with a positive nes are of interest.")
    with progress("Testing gene sets", len(sets)) as advance:
        found = gsea(
            scores.to_numpy(),
            list(sets.values()),
            permutations=permutations,
            seed=run.seed,
            backend=run.backend,
            advance=advance,
        )
    return _table(sets).assign(
        pval=found.pval,
        es=found.scores,
        nes=found.normalised,
        log2_pval_se=found.log2_error,
        leading_edge=[",".join(ids[ranks]) for ranks in found.leading_edges],
    )


def _table(sets: dict[str, Integers]) -> pd.DataFrame:
    return pd.DataFrame({"gene_set": list(sets), "size": [len(own) for own in sets.values()]})


def _by_score(ranking: Ranking, fdr: float, top: int | None, direction: str) -> Booleans:
    scores, sign = ranking.genes["score"].to_numpy(), _SIGNS[direction]
    require(
        sign >= 0 or scores.min() < 0,
        f"No score in {ranking.name} is negative, so --direction down has no genes to choose. "
        "Name the fold change with --rank-by.",
    )
    strength = sign * scores if sign else np.abs(scores)
    if top is not None:
        return np.isin(np.arange(len(scores)), np.argsort(-strength, kind="stable")[:top])
    require("fdr" in ranking.genes, f"{ranking.name} has no column 'fdr'. Give --top or --genes.")
    if "sites" in ranking.genes:
        chosen = ranking.genes[f"fdr_{direction}" if sign else "fdr"].to_numpy() <= fdr
    else:
        chosen = (ranking.genes["fdr"].to_numpy() <= fdr) & (strength > 0)
    require(bool(chosen.any()), f"No gene passes FDR {fdr:g}. Give --top, or use --method gsea.")
    return np.asarray(chosen)


def _listed(ranking: Ranking, genes: str | os.PathLike[str] | Sequence[str]) -> Booleans:
    ranks = _ranks_of(read_gene_list(genes), describe(genes, "genes"), ranking, report=True)
    return np.isin(np.arange(len(ranking.genes)), list(ranks.values()))


def _over_representation(
    ranking: Ranking, sets: dict[str, Integers], chosen: Booleans
) -> pd.DataFrame:
    count, ids, table = int(chosen.sum()), ranking.genes.index.to_numpy(object), _table(sets)
    notify(f"Chose {count:,} of the {len(ids):,} genes.")
    members = [ids[ranks[chosen[ranks]]] for ranks in sets.values()]
    overlaps, sizes = np.array([len(own) for own in members]), table["size"].to_numpy()
    if "sites" in ranking.genes:
        chances = chances_by_sites(chosen, ranking.genes["sites"].to_numpy())
        expected = np.array([chances[ranks].sum() for ranks in sets.values()])
        pval = biased_over_representation(overlaps, sizes, expected, count, len(ids))
    else:
        expected = sizes * count / len(ids)
        pval = over_representation(overlaps, sizes, count, len(ids))
    return table.assign(
        pval=pval,
        overlap=overlaps,
        fold_enrichment=overlaps / np.where(expected > 0, expected, np.nan),
        genes=[",".join(own) for own in members],
    )
