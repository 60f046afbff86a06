"""Replication, meta-analysis and sharing of QTLs across tissues, cell types or cohorts."""

from typing import Annotated, Unpack

import numpy as np
import pandas as pd

from megabase.core.arrays import Floats
from megabase.core.errors import plural, require
from megabase.core.notices import notify, say
from megabase.core.options import Fdr, Input, Names, Option, as_list, listed
from megabase.io.tables.table import Source
from megabase.qtl._compare.agreement import pairwise_sharing, replication_table
from megabase.qtl._compare.evidence import Evidence
from megabase.qtl._compare.from_runs import Runs, condition_names
from megabase.qtl._compare.from_tables import Tables, evidence_from_tables
from megabase.qtl._compare.report import compare_page
from megabase.qtl._compare.shrinkage import Fit, fit_mash
from megabase.qtl.finished import Folders, by_their_records
from megabase.qtl.options import DEFAULT_FDR
from megabase.qtl.results import PAIRS, CompareResult
from megabase.qtl.scan.pair_files import publish_pairs
from megabase.report import write_report
from megabase.runtime.analysis import analysis
from megabase.runtime.options import RunOptions
from megabase.runtime.start import start_run
from megabase.runtime.units import join_tables
from megabase.stats.fdr import benjamini_hochberg
from megabase.stats.meta_analysis import error_correlation, meta_analyse

TableInput = Annotated[Source | None, Input()]
_SQUARE = ("sharing", "sign_sharing", "null_correlation")
_TABLES = ("effects", "meta", "replication", "weights", "patterns", *_SQUARE, "genes", "alignment")
_CORRELATED = 0.1


@analysis("qtl compare", without=("device", "precision", "kernels"))
def compare(
    runs: Annotated[Folders | None, Input(repeats=True, record=by_their_records)] = None,
    *,
    names: Annotated[Names, Option(metavar="A,B", record=listed)] = None,
    beta: TableInput = None,
    se: TableInput = None,
    z: TableInput = None,
    random_beta: TableInput = None,
    random_se: TableInput = None,
    random_z: TableInput = None,
    strong: TableInput = None,
    random: TableInput = None,
    random_tests: Annotated[int, Option(least=100, most=10_000_000)] = 20_000,
    patterns: Annotated[str, Option(choices=("deconvolved", "pca", "canonical"))] = "deconvolved",
    pcs: Annotated[int, Option(least=1, most=100)] = 5,
    null_correlation: Annotated[str, Option(choices=("estimate", "identity"))] = "estimate",
    overlap: bool = False,
    fdr: Fdr = DEFAULT_FDR,
    lfsr: Annotated[float, Option(above=0, most=0.5)] = 0.05,
    discovery_pval: Annotated[float, Option(above=0, most=1)] = 1e-5,
    **options: Unpack[RunOptions],
) -> CompareResult:
    """Compare tissues, cell types or cohorts: replication, meta-analysis and mash.

    From runs, alleles are aligned, each phenotype's strongest pair is compared, and every pair is
    meta-analysed. mash learns patterns of sharing from the strong tests, and how common each is
    from random ones.

    Args:
        runs: The folders of two or more finished qtl nominal.
        names: The runs' names. Default: the part of each path that tells it from the others.
        beta: In place of runs, a table of effects: tests by conditions, with NA where one is
            missing. The signs must refer to one allele.
        se: The standard errors of --beta.
        z: In place of --beta and --se, a table of z-scores.
        random_beta: Effects of randomly drawn tests. The tests of --beta are then all strong.
        random_se: The standard errors of --random-beta.
        random_z: In place of --random-beta and --random-se, their z-scores.
        strong: A file with the IDs of the table's strong tests. Only they are reported. Default:
            those significant at --fdr, after Bonferroni's correction over the conditions.
        random: A file with the IDs of the table's random tests.
        random_tests: How many random tests to draw, if none are given.
        patterns: Beside the canonical ones: deconvolved principal components, pca for plain ones,
            or canonical for none.
        pcs: How many principal components of the strong tests become patterns.
        null_correlation: mash's correlation of the errors: estimate, or identity.
        overlap: The conditions share donors, so the meta-analysis allows for correlated errors.
            Runs are then read twice.
        lfsr: The local false sign rate below which an effect is significant.
        discovery_pval: With tables, the p-value of a discovery that is looked up for replication.

    Returns:
        Posteriors in `effects`, and the tables `sharing`, `meta` and `replication`. From runs, also
        the meta-analysis of all `pairs`, and its leads in `genes`.

    Warning:
        The random tests must be a fair draw from all tests, and effects must have one scale in all
        conditions. A p-value of `meta` is not corrected for the choice of its test; those of
        `genes` are. Without `overlap`, shared donors make both too small.

    References:
        Urbut et al. (2019), Nature Genetics 51:187. Storey and Tibshirani (2003), PNAS 100:9440.
        DerSimonian and Laird (1986), Controlled Clinical Trials 7:177. Lin and Sullivan (2009),
        American Journal of Human Genetics 85:862. Liu et al. (2019), American Journal of Human
        Genetics 104:410.

    Example:
        >>> result = megabase.qtl.compare(["liver/nominal", "lung/nominal", "skin/nominal"])
        >>> significant = result.effects.query("lfsr < 0.05")
    """
    folders = as_list(runs)
    tables, apart = Tables(beta, se, z), Tables(random_beta, random_se, random_z, "--random-")
    require(
        bool(folders) != tables.is_given,
        "Give either the folders of two or more runs of qtl nominal, or tables: --beta with --se, "
        "or --z.",
    )
    require(
        not (apart.is_given or strong is not None or random is not None) if folders else not names,
        "--names is for runs, and the strong and the random tests can be given only with tables.",
    )
    conditions = condition_names(folders, listed(names)) if folders else []
    with start_run([*(f"{name}.tsv" for name in _TABLES), PAIRS], names=conditions or None) as run:
        genes = pairs = alignment = None
        if folders:
            joined = Runs(run, folders, conditions, random_tests)
            parts = joined.scan(with_meta=not overlap)
            alignment, evidence = joined.alignment(parts), joined.evidence(parts, fdr)
        else:
            evidence = evidence_from_tables(
                tables,
                apart,
                strong,
                random,
                random_tests=random_tests,
                fdr=fdr,
                discovery_pval=discovery_pval,
                seed=run.seed,
            )
        sample = evidence.random
        errors = error_correlation(sample.beta / sample.se) if overlap else None
        if folders:
            parts = joined.scan(correlation=errors) if overlap else parts
            genes = join_tables(parts, "genes")
            genes["qval"] = benjamini_hochberg(genes["pval_acat"].to_numpy())
            genes = joined.named(genes)
            run.summarise(significant_in_meta=(genes["qval"] <= fdr).sum())
        with run.timed("mash"):
            fit = fit_mash(run, evidence, patterns, pcs, null_correlation)
        if not overlap:
            _warn_of_overlap(evidence, fit)
        shown, known = evidence.shown, ~np.isnan(evidence.shown.beta)
        is_significant = (fit.posterior.lfsr < lfsr) & known
        squares = (*pairwise_sharing(fit.posterior.mean, is_significant, known), fit.correlation)
        found = {name: _square(evidence, own) for name, own in zip(_SQUARE, squares, strict=True)}
        found |= {
            "effects": _effect_table(evidence, fit),
            "meta": shown.labels.assign(**meta_analyse(shown.beta, shown.se, errors)),
            "replication": replication_table(evidence),
            "weights": fit.weight_table(),
            "patterns": _pattern_table(evidence, fit),
            "genes": genes,
            "alignment": alignment,
        }
        for name, table in found.items():
            if table is not None:
                run.write_table(f"{name}.tsv", table, index=name in _SQUARE)
        pairs = publish_pairs(run, parts) if folders else None
        significant = int(is_significant.any(axis=1).sum())
        run.summarise(
            conditions=len(evidence.conditions),
            tests=len(shown),
            strong_tests=evidence.is_strong.sum(),
            random_tests=len(sample),
            significant_tests=significant,
            significant_effects=is_significant.sum(),
            log_likelihood=fit.log_likelihood,
        )
        say(f"{significant:,} of {plural(len(shown), 'test')} have an effect at lfsr < {lfsr:g}.")
        result = CompareResult(
            **found, pairs=pairs, log_likelihood=fit.log_likelihood, record=run.record
        )
        write_report(run, lambda: compare_page(result, evidence, fit, is_significant))
        return result


def _warn_of_overlap(evidence: Evidence, fit: Fit) -> None:
    between = np.abs(np.triu(fit.correlation, 1))
    first, second = divmod(int(between.argmax()), len(between))
    if between.max() > _CORRELATED + 3 / np.sqrt(len(evidence.random)):
        notify(
            f"The null tests of {evidence.conditions[first]} and {evidence.conditions[second]} "
            f"correlate at {fit.correlation[first, second]:.2f}. If they share donors, the "
            "meta-analysis needs --overlap, and replication is overstated."
        )


def _square(evidence: Evidence, values: Floats) -> pd.DataFrame:
    return pd.DataFrame(values, pd.Index(evidence.conditions, name="id"), evidence.conditions)


def _effect_table(evidence: Evidence, fit: Fit) -> pd.DataFrame:
    shown, names = evidence.shown, evidence.conditions
    values = {"beta": shown.beta, "se": shown.se, "pval": np.exp(shown.log_p)}
    values |= zip(("posterior_mean", "posterior_sd", "lfsr"), fit.posterior, strict=True)
    labels = shown.labels.iloc[np.repeat(np.arange(len(shown)), len(names))]
    return labels.reset_index(drop=True).assign(
        condition=list(names) * len(shown), **{name: own.ravel() for name, own in values.items()}
    )


def _pattern_table(evidence: Evidence, fit: Fit) -> pd.DataFrame:
    """The patterns that were learnt; the canonical ones follow from their names."""
    names, learnt = np.array(evidence.conditions, object), fit.patterns[: fit.learnt]
    pattern, row, column = np.indices((len(learnt), len(names), len(names))).reshape(3, -1)
    return pd.DataFrame(
        {
            "component": np.array([name for name, _ in learnt], object)[pattern],
            "row": names[row],
            "column": names[column],
            "covariance": np.ravel([own for _, own in learnt]),
        }
    )
