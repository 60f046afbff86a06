"""megabase epigenome methylation."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Unpack

import pandas as pd

from megabase.core.errors import plural, require
from megabase.core.notices import notify, say
from megabase.core.options import Duplicates, Fdr, IdPrefix, Input, Layer, Option, Select, as_list
from megabase.epigenome._methylation.regions import as_bed
from megabase.epigenome._methylation.report import methylation_page
from megabase.epigenome._methylation.results import (
    MATRIX,
    REGIONS,
    REGIONS_BED,
    SAMPLES,
    SITES,
    Findings,
    MethylationResult,
)
from megabase.epigenome._methylation.study import EXCLUDED, Inputs, count_files, one_by_one
from megabase.io.genome.probes import Exclusions, read_exclusions
from megabase.io.tables.table import Source
from megabase.io.writing import write_table
from megabase.report import write_report
from megabase.runtime.analysis import analysis
from megabase.runtime.options import RunOptions
from megabase.runtime.run import Run
from megabase.runtime.start import earlier_record, start_run
from megabase.study.matrix import matrix_input
from megabase.study.nearby_genes import GtfInput, read_genes
from megabase.study.options import Count, Formula, SamplesInput, Share

Bases = Annotated[int, Option(metavar="BASES", least=0, below=2**31)]


@analysis("epigenome methylation", scales=True)
def methylation(
    inputs: Annotated[Inputs, Input(repeats=True)],
    *,
    samples: SamplesInput | None = None,
    design: Formula | None = None,
    contrast: Annotated[str | None, Option(metavar="TERM")] = None,
    probes: Annotated[Source | None, Input()] = None,
    exclude: Annotated[Source | None, Input()] = None,
    gtf: GtfInput = None,
    test: Annotated[str, Option(choices=("auto", "lrt", "wald"))] = "auto",
    calibrate: Annotated[str, Option(choices=("auto", "on", "off"), earlier="off")] = "auto",
    smooth: Bases = 0,
    merge_strands: bool = False,
    coordinates: Annotated[str, Option(choices=("auto", "0-based", "1-based"))] = "auto",
    max_detection_pval: Share = 0.01,
    min_coverage: Count = 1,
    max_missing: Share = 0.5,
    max_sample_missing: Share = 0.8,
    max_gap: Annotated[Bases, Option(least=1)] = 500,
    min_sites: Count = 3,
    fdr: Fdr = 0.05,
    select: Select = None,
    id_prefix: IdPrefix = None,
    layer: Layer = None,
    duplicates: Duplicates = "error",
    **options: Unpack[RunOptions],
) -> MethylationResult:
    """Clean methylation arrays or counts, and find sites and regions that differ.

    Arrays get limma's moderated t on M-values, and counts a beta-binomial test.

    Args:
        inputs: A matrix of beta values, or a file of counts named after each sample: Bismark,
            bedMethyl, methylKit or DSS. In Python, also a dictionary from sample to counts.
        design: A formula on the sample sheet, such as '~ patient + group'.
        contrast: A term of the design, or COLUMN:LEVEL:BASE.
        probes: The probes' positions, which regions need: Illumina's manifest, a BED file, or a
            table with an ID, a chromosome and a position.
        exclude: What to leave out: a BED file, or a list of probes, sites (chr1:100), samples and
            chromosomes.
        test: For counts: lrt, a likelihood ratio; wald, which follows DSS and calls far more sites
            than its FDR allows; or auto, which is lrt, but wald for up to four samples with
            --calibrate off.
        calibrate: Correct the p-values of sites and regions by those of relabelled samples. auto is
            on for up to six samples, unless --test names a test. With off, arrays get limma's.
        smooth: For counts: test each site on a window of this many bases, such as 500. A call then
            says that the window differs, and not that the site does.
        merge_strands: Add the counts of a CpG's two strands. In files without strands, adjacent
            positions are paired from the left.
        coordinates: How the starts of coverage files count: 0-based, as in a bedGraph; 1-based, as
            in Bismark's merged CpGs; or auto.
        max_detection_pval: For an array with detection p-values: a value above this is missing.
        min_coverage: A site with fewer reads is missing in that sample. The test weighs samples by
            coverage, so raise this only for a matrix to model.
        max_missing: Leave out sites that lack more than this share of the samples.
        max_sample_missing: Leave out samples with over this share fewer sites than the median one.
        max_gap: The widest gap within a region.
        min_sites: The fewest sites in a region.
        fdr: The false discovery rate at which regions are reported, and sites counted.

    Returns:
        The cleaned `matrix` and a row for each of the `samples`; with a contrast also the tests of
        `sites` and the `regions`.

    Warning:
        With two samples a group, anything else that splits them the same way, such as sex, looks
        like the contrast. So does a change in the mix of cell types. Arrays must be normalised.

    References:
        Du et al. (2010), BMC Bioinformatics 11:587. Smyth (2004), Statistical Applications in
        Genetics and Molecular Biology 3:3. Feng, Conneely and Wu (2014), Nucleic Acids Research
        42:e69. Tusher, Tibshirani and Chu (2001), PNAS 98:5116. Simes (1986), Biometrika 73:751.
        Benjamini and Hochberg (1995), Journal of the Royal Statistical Society B 57:289.

    Example:
        >>> result = megabase.epigenome.methylation(
        ...     "coverage", samples="samples.tsv", design="~ group", contrast="group"
        ... )
    """
    require(
        (design is None) == (contrast is None),
        "Give --design and --contrast together, as in --design '~ group' --contrast group.",
    )
    require(isinstance(contrast, str | None), "Give one --contrast a run.")
    require(design is None or samples is not None, "--design needs a sample sheet: --samples.")
    require(gtf is None or design is not None, "--gtf names the genes of tests: give --design too.")
    sources = one_by_one(inputs)
    names = [pd.Series(list(inputs))] if isinstance(inputs, Mapping) else []
    with start_run(
        [MATRIX, SAMPLES, *([SITES, REGIONS, REGIONS_BED] if contrast else [])],
        inputs=[*map(matrix_input, sources), *names],
        select=as_list(select),
        calibrate=_kept_from_earlier(calibrate),
    ) as run:
        excluded = Exclusions() if exclude is None else read_exclusions(exclude)
        genes = None if gtf is None else read_genes(gtf)
        files = count_files(inputs, run.scratch)
        # Imported here, as each kind of input needs libraries that the other does not.
        if files is None:
            from megabase.epigenome._methylation.arrays import analyse_array

            found = analyse_array(run, sources[0], samples, probes, excluded, genes)
        else:
            from megabase.epigenome._methylation.counts import analyse_counts

            require(probes is None, "Counts give their own positions. Leave out --probes.")
            found = analyse_counts(run, files, samples, excluded, genes)
        if exclude is not None and all(own["reason"] != EXCLUDED for own in run.notes.dropped):
            notify("Nothing in the exclusion list is in the data. Check its IDs.")
        result = _finish(run, found, fdr)
        write_report(run, lambda: methylation_page(run, found, fdr))
        return result


def _kept_from_earlier(calibrate: str) -> str:
    """Work that 0.1.0 began goes on without calibration, however often it is resumed."""
    earlier = earlier_record() if calibrate == "auto" else None
    if earlier is None or "calibrate" in earlier.get("given", ()):
        return calibrate
    return "off" if earlier["parameters"].get("calibrate", "off") == "off" else calibrate


def _finish(run: Run, found: Findings, fdr: float) -> MethylationResult:
    samples, regions = found.samples.rename_axis("sample"), found.regions
    run.write_table(SAMPLES, samples, index=True)
    run.summarise(sites=found.site_count, samples=len(samples))
    kept = plural(found.site_count, found.noun)
    say(f"Kept {kept} of {plural(len(samples), 'sample')}.")
    if found.comparison is not None:
        run.summarise(tested=found.tested, significant=found.significant)
        say(f"{found.significant:,} of {plural(found.tested, found.noun)} differ at FDR {fdr:g}.")
    if regions is not None and found.comparison is not None:
        write_table(as_bed(regions), run.path(REGIONS_BED), header=False)
        regions = regions if found.comparison.is_single else regions.drop(columns="difference")
        run.write_table(REGIONS, regions)
        run.summarise(regions=len(regions))
        say(f"Found {plural(len(regions), 'region')}.")
    result = MethylationResult(samples, regions, run.record, found.matrix, found.sites)
    if run.settings.output is None:  # The temporary folder is about to go.
        result = replace(result, _matrix=result.matrix, _sites=result.sites)
    return result
