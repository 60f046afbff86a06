"""Signal from bigWig, bedGraph, peak and fragment files, as a matrix and as profiles."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Unpack

import numpy as np
import pandas as pd

from megabase.core.arrays import Floats
from megabase.core.errors import examples, plural, require
from megabase.core.notices import note_dropped, notify, say
from megabase.core.options import Input, Names, Option, listed
from megabase.epigenome._signal.measure import (
    RULES,
    Measured,
    Track,
    measure,
    require_shared_chromosome,
)
from megabase.epigenome._signal.report import signal_page
from megabase.epigenome.results import SignalResult
from megabase.io.genome.bigwig import open_bigwig
from megabase.io.genome.gtf import read_gtf
from megabase.io.genome.intervals import read_intervals
from megabase.io.genome.profiles import PROFILES, Profiles, write_profiles
from megabase.io.genome.tracks import BEDGRAPH, BIGWIG, FORMATS, FRAGMENTS, PEAKS, track_format
from megabase.io.tables.table import Source, as_path, read_pairs
from megabase.report import write_report
from megabase.runtime.analysis import analysis
from megabase.runtime.options import RunOptions
from megabase.runtime.run import Run
from megabase.runtime.start import start_run

MATRIX, COUNTS, BED, SAMPLES = "matrix.tsv", "counts.tsv", "matrix.bed.gz", "samples.tsv"
_NORMALISATIONS = ("auto", "none", "cpm", "total", "tmm")
_WINDOW, _MILLION = 5000, 1e6
_COUNTING = ("count", "cuts")
_STATISTICS = {
    BIGWIG: ("mean", "sum", "max"),
    BEDGRAPH: ("mean", "sum", "max"),
    PEAKS: ("mean", "sum", "max", "count"),
    FRAGMENTS: ("count", "cuts", "mean", "sum"),
}
"""What can be asked of each format; the first is its default."""
_ENDING = r"(?i)(\.(bw|bigwig|bedgraph|bdg|bg|bed|[a-z]+peak|tagalign|[tc]sv|txt|parquet|b?gz))+$"


@analysis("epigenome signal", scales=True, without=("precision", "seed"))
def signal(
    files: Annotated[
        str | os.PathLike[str] | Sequence[str | os.PathLike[str]], Input(repeats=True)
    ],
    *,
    regions: Annotated[Source | None, Input()] = None,
    gtf: Annotated[str | os.PathLike[str] | None, Input()] = None,
    window: Annotated[int | None, Option(least=1, most=1_000_000_000)] = None,
    bin_size: Annotated[int, Option(most=2_000_000_000)] = 100,
    statistic: Annotated[str, Option(choices=("auto", *RULES))] = "auto",
    normalize: Annotated[str, Option(choices=_NORMALISATIONS)] = "auto",
    names: Annotated[Names, Option(metavar="NAME,...")] = None,
    format: Annotated[str, Option(choices=("auto", *FORMATS))] = "auto",
    barcodes: Annotated[Source | None, Input()] = None,
    **options: Unpack[RunOptions],
) -> SignalResult:
    """Measure signal over regions, or in bins around each TSS.

    Values are exact. A base without a value counts as 0, and a base under several peaks takes the
    highest.

    Args:
        files: bigWig, bedGraph, peak or fragment files: one for each sample or mark.
        regions: BED or peaks. The fourth column is the ID, or chrom:start-end if names repeat.
        gtf: In place of regions: genes, as GTF or GFF3, for bins around each TSS.
        window: Bases on each side of a TSS (default 5000), or of a region's summit.
        bin_size: Bases in a bin of the window.
        statistic: mean, sum or max over the bases; count of overlapping fragments or peaks; cuts,
            the fragments' ends. auto counts fragments, and takes the mean of the rest.
        normalize: none, cpm (per million fragments), total (to the same total signal) or tmm.
            auto is cpm for counted fragments, and none for the rest. total and tmm are for samples
            of one assay, not for different marks.
        names: The samples' names. Default: the files' names, or their folders' if those are alike.
        format: For files that do not show it.
        barcodes: Two columns: cell barcodes and their groups. Each group of a fragment file is then
            a sample, named FILE:GROUP if there are several files.

    Returns:
        The matrix of regions or genes × samples, any raw counts, and with a window the profiles.

    Warning:
        All files must be of the regions' genome build. The normalisations remove a change of the
        whole genome's signal, so measuring one needs a spike-in.

    References:
        Kent et al. (2010), Bioinformatics 26:2204, for bigWig. Robinson and Oshlack (2010), Genome
        Biology 11:R25, for TMM.

    Example:
        >>> result = megabase.epigenome.signal(["a.bw", "b.bw"], regions="peaks.bed")
    """
    given = [files] if isinstance(files, str | os.PathLike) else list(files)
    paths = [as_path(file, "signal file") for file in given]
    require(bool(paths), "Give at least one file of signal.")
    require((regions is None) != (gtf is None), "Give either --regions or --gtf.")
    window = _WINDOW if window is None and gtf is not None else window
    require(
        window is None or (bin_size > 0 and 2 * window % bin_size == 0),
        "The bins must fill twice --window: change --bin-size.",
    )
    names = _sample_names(paths, names)
    outputs = [MATRIX, COUNTS, BED, SAMPLES, PROFILES]
    with start_run(outputs, files=paths, window=window, names=names) as run:
        windows = gene_sites(gtf or "") if regions is None else read_regions(regions)
        windows = windows if window is None else around(windows, window)
        tracks = [
            _track(name, path, format, statistic, normalize, windows)
            for name, path in zip(names, paths, strict=True)
        ]
        cells = None if barcodes is None else _cells(barcodes, tracks)
        bins = 0 if window is None else 2 * window // bin_size
        measured = measure(run, tracks, windows, bins, cells)
        result = _conclude(run, measured, windows, normalize, bin_size)
        write_report(run, lambda: signal_page(result, are_genes=gtf is not None))
        return result


def _sample_names(paths: list[Path], names: Names) -> list[str]:
    if names is None:
        # Cell Ranger calls every file fragments.tsv.gz, in SAMPLE/outs.
        folders = [[own for own in path.absolute().parent.parts if own != "outs"] for path in paths]
        stems = [re.sub(_ENDING, "", path.name) or path.name for path in paths]
        choices = (stems, [path.name for path in paths], [own[-1] for own in folders])
        names = next((own for own in choices if len(set(own)) == len(paths)), stems)
    chosen = listed(names) if isinstance(names, str) else list(names)
    require(
        len(set(chosen)) == len(chosen) == len(paths) and all(chosen),
        f"The {len(paths)} files need one name each, all different, but are called "
        f"{examples(chosen, 8)}. Name them with --names.",
    )
    return chosen


def _track(
    name: str, path: Path, stated: str, statistic: str, normalize: str, windows: pd.DataFrame
) -> Track:
    kind = track_format(path, stated)
    statistic = _STATISTICS[kind][0] if statistic == "auto" else statistic
    require(
        statistic in _STATISTICS[kind],
        f"{path} was read as {kind}, for which --statistic is one of "
        f"{', '.join(_STATISTICS[kind])}, not {statistic!r}.",
    )
    require(
        normalize != "cpm" or statistic in _COUNTING,
        f"--normalize cpm is for counts, and {path} gives a {statistic}. Use total or tmm.",
    )
    track = Track(name, path.absolute(), kind, statistic)
    if kind == BIGWIG:
        with open_bigwig(path) as file:
            require_shared_chromosome(track, list(file.lengths), windows)
    return track


def _cells(barcodes: Source, tracks: list[Track]) -> pd.Series:
    others = [track.path for track in tracks if track.kind != FRAGMENTS]
    require(not others, f"--barcodes is for fragment files, unlike {examples(others)}.")
    pairs = read_pairs(barcodes, what="barcodes", known_keys=())
    # A header's first cell is no barcode, whatever `read_pairs` made of it.
    is_header = pairs["key"].str.contains("barcode|^cell(?:s|.?id)?$", case=False)
    pairs = pairs.iloc[int(is_header.iloc[0]) :]
    require(len(pairs) > 0, "--barcodes lists no barcode.")
    return pd.Series(pairs["value"].to_numpy(), pairs["key"].to_numpy())


def _factors(measured: Measured, method: str, threads: int) -> Floats:
    """What each column is multiplied by."""
    columns, whole = measured.columns, measured.whole
    totals, is_counted = columns["total"].to_numpy(), columns["statistic"].isin(_COUNTING)
    if method in ("auto", "none", "cpm"):
        is_scaled = is_counted & (columns["format"] == FRAGMENTS if method == "auto" else True)
        return np.where(is_scaled & (method != "none"), _MILLION / np.maximum(totals, 1), 1.0)
    require(
        columns["statistic"].nunique() == 1,
        f"--normalize {method} compares the files, so they need the same --statistic.",
    )
    sizes = totals if method == "total" else whole.sum(axis=0)
    unfit = columns.index[~(sizes > 0) | (whole < 0).any(axis=0)]
    require(
        len(unfit) == 0,
        f"--normalize {method} needs signal that is not negative, with a known total above 0, "
        f"unlike {examples(unfit)}. Give --normalize none.",
    )
    if method == "tmm":
        from megabase.stats.normalisation import tmm_factors

        sizes = sizes * tmm_factors(whole, threads)
    is_per_million = method == "tmm" and is_counted.all()
    return np.asarray((_MILLION if is_per_million else np.exp(np.log(sizes).mean())) / sizes)


def _conclude(
    run: Run, measured: Measured, windows: pd.DataFrame, normalize: str, bin_size: int
) -> SignalResult:
    factors = _factors(measured, normalize, run.settings.threads)
    raw = pd.DataFrame(measured.whole, windows.index, list(measured.columns.index), copy=False)
    if len(empty := raw.columns[~measured.whole.any(axis=0)]):
        notify(f"No row has any signal of {examples(empty)}. Check the genome build.")
    matrix, counts, profiles = raw * factors, None, None
    samples = measured.columns.assign(in_rows=raw.sum(), factor=factors).reset_index()
    is_counted = samples["statistic"].isin(_COUNTING).to_numpy()
    run.write_table(MATRIX, matrix, index=True)
    run.write_table(SAMPLES, samples)
    if is_counted.any():
        counts = raw.loc[:, is_counted].astype(np.int64)
        run.write_table(COUNTS, counts, index=True)
        if run.settings.output is not None:
            say(f"For expression test, use the raw counts: {run.path(COUNTS)}")
    positions = {"#chr": windows["chrom"], "start": windows["start"], "end": windows["end"]}
    if measured.binned.size:
        positions |= {"start": windows["position"], "end": windows["position"] + 1}
        measured.binned[:] *= factors[:, None]
        sites = windows.drop(columns=["start", "end"])
        profiles = Profiles(measured.binned, sites, list(raw.columns), bin_size)
        if run.settings.output is not None:
            write_profiles(profiles, run.path(PROFILES))
    leading = pd.DataFrame(positions).assign(phenotype_id=windows.index)
    run.write_table(BED, pd.concat([leading, counts if is_counted.all() else matrix], axis=1))
    run.summarise(rows=len(matrix), samples=matrix.shape[1], bins=measured.binned.shape[2])
    return SignalResult(matrix, counts, profiles, samples, run.record)


def gene_sites(gtf: str | os.PathLike[str]) -> pd.DataFrame:
    """Indexed by gene ID: name, chrom, strand, and the position of the TSS."""
    genes = read_gtf(gtf).genes.rename(columns={"gene_name": "name", "tss": "position"})
    if len(unknown := genes["gene_id"][genes["strand"] == "."]):
        notify(
            f"The plus strand stands in for {plural(len(unknown), 'gene')} without a strand: "
            f"{examples(unknown)}"
        )
    return genes.set_index("gene_id").rename_axis("id")[["name", "chrom", "strand", "position"]]


def read_regions(source: Source) -> pd.DataFrame:
    """As `gene_sites`, with start and end. The position is the summit, or else the midpoint."""
    rows = read_intervals(source, what="regions")
    name, start, end = rows.attrs["name"], rows["start"], rows["end"]
    spans = rows["chrom"].astype(str) + ":" + start.astype(str) + "-" + end.astype(str)
    labels = rows["name"] if "name" in rows else rows.get("id", spans)
    ids = labels = labels.astype(str).mask(labels.isin(["", "."]), spans)
    if len(repeated := ids[ids.duplicated() & ~(ids + "\t" + spans).duplicated()].unique()):
        notify(f"{name} repeats names ({examples(repeated)}), so its IDs are chrom:start-end.")
        ids = spans
    summit = rows["summit"] if "summit" in rows else pd.Series(np.nan, rows.index)
    columns = {"name": labels, "chrom": rows["chrom"], "strand": rows.get("strand", ".")}
    columns["position"] = (start + summit.fillna((end - start) // 2)).astype(np.int64)
    regions = pd.DataFrame(columns | {"start": start, "end": end}).set_index(ids.rename("id"))
    regions["strand"] = regions["strand"].where(regions["strand"].isin(["+", "-"]), ".")
    # A peak with several summits has a row for each.
    again = regions.reset_index().duplicated(["id", "strand", "position"]).to_numpy()
    note_dropped("region", f"given twice in {name}", regions.index[again])
    regions = regions[~again]
    turns = regions.groupby(level=0).cumcount().items()
    numbered = [f"{label}_{turn + 1}" if turn else label for label, turn in turns]
    return regions.set_axis(pd.Index(numbered, name="id"))


def around(sites: pd.DataFrame, window: int) -> pd.DataFrame:
    """The sites with the start and end of `window` bases on either side."""
    return sites.assign(start=sites["position"] - window, end=sites["position"] + window)
