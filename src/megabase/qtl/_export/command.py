"""Summary statistics in the eQTL Catalogue's form."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Unpack

import pandas as pd

from megabase.core.errors import examples, in_words, plural, require
from megabase.core.files import atomic_write
from megabase.core.notices import notify, say
from megabase.core.options import Input, as_list, flag
from megabase.io import tabix_writing
from megabase.io.ids import match_ids
from megabase.io.tabix_bins import WINDOW_BITS
from megabase.io.tables.matrix import read_matrix
from megabase.io.tables.table import Source, find_column, read_pairs, read_table, to_numbers
from megabase.qtl._export.columns import PAIR_COLUMNS, permuted_table, require_plain, without_chr
from megabase.qtl._export.report import export_page
from megabase.qtl._export.stretches import BYTES_PER_PAIR, Stretch, Survey, join, stretches
from megabase.qtl.finished import NOMINAL, Finished, Folders, by_their_records
from megabase.qtl.options import Groups, GroupsInput
from megabase.qtl.results import CIS, GROUPS
from megabase.report import Result, write_report
from megabase.runtime.analysis import analysis
from megabase.runtime.options import RunOptions
from megabase.runtime.record import Record
from megabase.runtime.run import Run
from megabase.runtime.start import start_run
from megabase.runtime.units import Needs, Part

ALL, PERMUTED = "all.tsv.gz", "permuted.tsv.gz"
_CIS = "qtl cis"
_BYTES_PER_READ_PAIR = 150
_NUMBERS = ("n_traits", "n_variants", "pvalue", "beta", "p_perm", "p_beta")
_FILES = {"phenotypes": "phenotype", "genotypes": "genotype", "covariates": "covariate"}
_OPTIONS = ("region", "only", "keep", "model", "transform", "window", "maf", "mac")


@dataclass(frozen=True)
class ExportResult(Result):
    pairs: Path | None
    """all.tsv.gz, if a nominal run was given."""
    index: Path | None
    permuted: pd.DataFrame | None = field(repr=False)
    """The leads, as in permuted.tsv.gz, if a cis run was given."""
    record: Mapping[str, Any] = field(repr=False)


@analysis("qtl export", without=("device", "precision", "kernels", "seed"))
def export(
    runs: Annotated[Folders, Input(repeats=True, record=by_their_records)],
    *,
    groups: GroupsInput = None,
    tpm: Annotated[Source | None, Input()] = None,
    keep_chr: bool = False,
    **options: Unpack[RunOptions],
) -> ExportResult:
    """Write sorted, bgzipped and tabix-indexed summary statistics for deposit.

    The columns are the eQTL Catalogue's. The pairs are sorted a stretch of the genome at a time,
    so a run of any size fits in memory.

    Args:
        runs: The folder of a finished qtl nominal, of a qtl cis, or one of each.
        groups: Phenotype and gene ID, where they differ. Default: the groups of the cis run.
        tpm: Genes by samples in TPM, for the column median_tpm.
        keep_chr: Name chromosomes as the genotypes do. The Catalogue has 22 for chr22.

    Returns:
        The paths of the pairs and of their index, and the leads in `permuted`.

    Warning:
        Positions and alleles are those of the genotypes: nothing is lifted to GRCh38 or checked
        against a reference genome.

    References:
        Kerimov et al. (2021), Nature Genetics 53:1290. Li (2011), Bioinformatics 27:718.

    Example:
        >>> result = megabase.qtl.export(["nominal", "cis"], output="deposit")
    """
    require(options.get("output") is not None, "An export is made of files. Give it an output.")
    with start_run([ALL, f"{ALL}.tbi", f"{ALL}.csi", PERMUTED]) as run:
        opened = [Finished.open(folder, (NOMINAL, _CIS)) for folder in as_list(runs)]
        kinds = {own.record["command"]: own for own in opened}
        require(
            len(kinds) == len(opened) > 0,
            "Give one qtl nominal, one qtl cis, or one of each. Export other studies one by one.",
        )
        nominal, cis = kinds.get(NOMINAL), kinds.get(_CIS)
        if nominal is not None and cis is not None:
            _warn_of_two_studies(nominal.record, cis.record)
        leads = None if cis is None else read_table(cis.folder / CIS, what="cis result")
        survey = Survey.of([] if nominal is None else nominal.pieces())
        listed = [] if leads is None else leads[find_column(leads, "chrom")]
        chromosomes = _names([*survey.counts, *listed], keep_chr)
        parts: list[Part] = []
        units, index, permuted = [], None, None
        if nominal is not None:
            nominal.require_all(sum(own.total() for own in survey.counts.values()))
            groups = cis.table(GROUPS) if groups is None and cis is not None else groups
            units = stretches(survey, chromosomes, _traits(survey.phenotypes, groups, tpm))
            parts, index = _write_pairs(run, survey, units)
        if leads is not None:
            permuted = permuted_table(leads, chromosomes)
            order = {name: place for place, name in enumerate(chromosomes.values())}
            permuted = permuted.sort_values("position", kind="stable").sort_values(
                "chromosome", key=lambda names: names.map(order), kind="stable", ignore_index=True
            )
            run.write_table(PERMUTED, permuted)
            run.summarise(leads=len(permuted))
            permuted = permuted.assign(**{name: to_numbers(permuted, name) for name in _NUMBERS})
            permuted = permuted.astype({"n_traits": int, "n_variants": int})
        write_report(run, lambda: export_page(run, units, parts, permuted))
        return ExportResult(run.folder / ALL if units else None, index, permuted, run.record)


def _warn_of_two_studies(nominal: Record, cis: Record) -> None:
    differences = [
        f"{noun} files"
        for name, noun in _FILES.items()
        if len({own["inputs"].get(name, {}).get("sha256") for own in (nominal, cis)}) > 1
    ]
    ours, theirs = nominal["parameters"], cis["parameters"]
    differences += [
        flag(name)
        for name in _OPTIONS
        if name in ours and ours[name] != theirs.get(name, ours[name])
    ]
    if differences:
        notify(
            f"The two runs had different {in_words(differences)}, so the leads may not agree "
            "with the pairs. Check that they are one study's; qtl nominal --cis makes sure."
        )


def _names(chromosomes: Iterable[str], keep_chr: bool) -> dict[str, str]:
    """The name to write for each chromosome, with 2 before 10."""

    def key(name: str) -> list[tuple[bool, int, str]]:
        parts = re.findall(r"\d+|\D+", without_chr(name))
        return [(not own.isdecimal(), int(own) if own.isdecimal() else 0, own) for own in parts]

    ordered = sorted(dict.fromkeys(chromosomes), key=key)
    names = {name: name if keep_chr else without_chr(name) for name in ordered}
    require(
        len(set(names.values())) == len(names),
        f"Two of the chromosomes ({examples(names)}) differ only by 'chr'. Add --keep-chr.",
    )
    return names


def _traits(ids: list[str], groups: Groups | None, tpm: Source | None) -> pd.DataFrame | None:
    def looked_up(keys: pd.Series, values: pd.Series, what: str) -> pd.Series:
        wanted = list(keys.unique())
        ours, theirs = match_ids(
            wanted,
            list(values.index),
            noun="phenotype",
            left_name="the pairs",
            right_name=what,
            report=False,
        )
        if len(ours) < len(wanted):
            notify(f"{plural(len(wanted) - len(ours), 'ID')} of the pairs had no row in {what}.")
        return keys.map(values.iloc[theirs].set_axis([wanted[at] for at in ours]))

    names = pd.Series(ids, ids, dtype=object)
    require_plain(names)
    if groups is None and tpm is None:
        return None
    traits = pd.DataFrame({"group": names, "median_tpm": float("nan")})
    if groups is not None:
        given = read_pairs(groups, what="groups", known_keys=ids).set_index("key")["value"]
        found = looked_up(names, given, "the groups")
        traits["group"] = found.where(found.notna(), names)
        require_plain(traits["group"].str.lstrip("#"))
    if tpm is not None:
        medians = read_matrix(tpm, what="TPM matrix").median(axis=1)
        traits["median_tpm"] = looked_up(traits["group"], medians, "the TPM matrix")
    return traits


def _write_pairs(run: Run, survey: Survey, units: list[Stretch]) -> tuple[list[Part], Path]:
    needed = BYTES_PER_PAIR * max(unit.size for unit in units)
    parts = run.map("Sorting", units, Needs(needed + _BYTES_PER_READ_PAIR * survey.largest_piece))
    with atomic_write(run.path(ALL)) as partial, partial.open("wb") as file:
        windows = join(file, units, parts)
    suffix = tabix_writing.index_suffix(max(unit.last for unit in units))
    columns = [PAIR_COLUMNS.index(name) + 1 for name in ("chromosome", "position")]
    with atomic_write(index := run.path(ALL + suffix)) as partial, partial.open("wb") as file:
        tabix_writing.write_index(file, windows, columns, suffix)
    pairs = sum(unit.size for unit in units)
    run.summarise(pairs=pairs, phenotypes=len(survey.phenotypes), chromosomes=len(windows))
    start = (units[0].first << WINDOW_BITS) + 1
    say(
        f"Wrote {plural(pairs, 'pair')}. For a region: tabix {run.folder / ALL} "
        f"{units[0].written_as}:{start}-{start + 99_999}"
    )
    return parts, index
