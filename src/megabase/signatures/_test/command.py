"""Which signatures differ between groups, beyond the burden and the growth of other signatures."""

from typing import Annotated, Unpack

import numpy as np
import pandas as pd

from megabase.core.arrays import Booleans, Floats
from megabase.core.errors import InputError, examples, plural, require
from megabase.core.notices import note_dropped, notify, say
from megabase.core.options import (
    Duplicates,
    Fdr,
    IdPrefix,
    Input,
    Names,
    Option,
    Select,
    as_list,
    listed,
)
from megabase.core.progress import progress
from megabase.io.tables.table import Source
from megabase.report import write_report
from megabase.runtime.analysis import analysis
from megabase.runtime.options import RunOptions
from megabase.runtime.run import Run
from megabase.runtime.start import start_run
from megabase.signatures._test.report import Comparison, exposure_test_page
from megabase.signatures.results import ExposureTestResult
from megabase.stats.linear_models import fit_rows
from megabase.stats.shares import (
    LEAST_SHARE,
    RankTest,
    against,
    discovery_rates,
    log_ratios,
    steady_parts,
)
from megabase.study.contrasts import Contrasts, build_contrasts
from megabase.study.design import Contrast, Design, build_design, usable_samples
from megabase.study.matrix import Matrix, load_matrix
from megabase.study.options import Count, Formula, SamplesInput
from megabase.study.own_results import in_folder, samples_in_columns
from megabase.study.sheet import join_sheet
from megabase.study.subjects import is_subject, mention_repeated_patients

RESULTS = "results.tsv"
_MOST_SIGNATURES = 500


@analysis("signatures test")
def test(
    exposures: Annotated[Source, Input()],
    *,
    samples: SamplesInput,
    design: Formula,
    contrast: Contrasts,
    reference: Annotated[Names, Option(metavar="SIGNATURE,...")] = None,
    min_samples: Count = 3,
    permutations: Annotated[int, Option(least=100, most=10_000_000)] = 10_000,
    fdr: Fdr = 0.05,
    select: Select = None,
    id_prefix: IdPrefix = None,
    duplicates: Duplicates = "error",
    **options: Unpack[RunOptions],
) -> ExposureTestResult:
    """Compare exposures between groups, allowing for burden and for their being parts of a whole.

    In each sample, a signature is measured against a reference: the signatures that keep their
    proportions between the groups. Those ratios are tested by rank, with permutations.

    Args:
        exposures: Signatures by samples or the reverse, or the folder of extract or assign.
        design: A formula on the sample sheet, such as '~ tumour_type + smoker'.
        reference: Signatures known not to differ, such as SBS1,SBS5. Default: found from the data.
        min_samples: Test the signatures that are present in this many samples.
        permutations: Permutations of the samples. The smallest p-value is about one over this.
        fdr: The false discovery rate at which signatures are counted and drawn as significant.

    Returns:
        Each signature's log2 change against the reference, p-value and FDR in `table`, and the
        design matrix.

    Warning:
        Where most signatures differ, as between tissues, no reference can be found: name one. A
        sample with few mutations is assigned fewer signatures, so groups that were sequenced very
        differently also differ in which are zero. The exposures' own uncertainty is not used.
        Samples must be of different patients, unless the patient is in the design.

    References:
        Conover and Iman (1981), The American Statistician 35:124. Freedman and Lane (1983), Journal
        of Business and Economic Statistics 1:292. Brill et al. (2022), Annals of Applied Statistics
        16:2648. Benjamini and Hochberg (1995), Journal of the Royal Statistical Society B 57:289.

    Example:
        >>> result = megabase.signatures.test(
        ...     "assigned", samples="samples.tsv", design="~ age + hpv", contrast="hpv"
        ... )
        >>> hits = result.table.query("fdr <= 0.05")
    """
    wanted = list(dict.fromkeys(as_list(contrast)))
    require(bool(wanted), "Give at least one --contrast.")
    exposures = in_folder(exposures)
    with start_run([RESULTS], exposures=exposures, contrast=wanted) as run:
        run.keep_small_on_cpu(0)
        data = load_matrix(run, exposures, "exposures", as_given=True)
        data = samples_in_columns(data, samples, id_prefix)
        own, sheet = join_sheet(run, data.samples, samples, data.name)
        data = _checked(data.columns(own[usable_samples(sheet, design)]))
        ids, named = data.features.index, listed(reference)
        require(
            set(named) <= set(ids),
            f"--reference names {examples(sorted(set(named) - set(ids)))}, which these samples do "
            f"not have. Their signatures are {examples(ids, 12)}.",
        )
        model = build_design(sheet.loc[data.samples], design, wanted)
        model.require_replicates()
        if not any(is_subject(str(name)) for name in model.sheet):
            effect = "gives wrong p-values unless the patient is in the design"
            mention_repeated_patients(sheet.loc[data.samples], effect)
        present = (data.values > LEAST_SHARE * data.values.sum(axis=0)).sum(axis=1)
        is_tested = present >= min_samples
        require(bool(is_tested.any()), "No signature is in enough samples. Lower --min-samples.")
        reason = f"from the tests only: in fewer than {min_samples} samples"
        note_dropped("signature", reason, ids[~is_tested])
        given = np.asarray(ids.isin(named)) if named else None
        found = [
            _compare(run, data, model, own, given, is_tested, permutations)
            for own in build_contrasts(model, wanted)
        ]
        table = found[0].table
        if len(found) > 1:
            tables = [own.table.assign(contrast=own.contrast.name) for own in found]
            table = pd.concat(tables, ignore_index=True)
        run.write_table(RESULTS, table)
        run.summarise(
            tested=int(is_tested.sum()),
            samples=len(data.samples),
            significant=int((table["fdr"] <= fdr).sum()),
            reference={own.contrast.name: list(ids[own.reference]) for own in found},
            burden_pval={own.contrast.name: own.burden_pval for own in found},
        )
        for each in found:
            hits = each.table["feature"][each.table["fdr"] <= fdr]
            count = f"{len(hits):,} of {plural(len(each.table), 'signature')}"
            names = f": {examples(hits, 8)}" if len(hits) else "."
            say(f"{each.contrast.name}: {count} differ at FDR {fdr:g}{names}")
        write_report(run, lambda: exposure_test_page(run, data, model, found))
        frame = pd.DataFrame(model.matrix, index=data.samples, columns=model.names)
        return ExposureTestResult(table, frame, run.record)


# Imported into a test module, the function would be collected by pytest.
test.__test__ = False  # type: ignore[attr-defined]


def _checked(data: Matrix) -> Matrix:
    """The samples and signatures that have mutations."""
    require(
        len(data.values) <= _MOST_SIGNATURES,
        f"{data.name} has {len(data.values):,} rows, too many for signatures. Give the "
        "exposures.tsv of signatures extract or assign.",
    )
    is_empty = ~np.asarray(np.nan_to_num(data.values).any(axis=0))
    require(not is_empty.all(), f"{data.name} has no mutations in these samples.")
    note_dropped("sample", f"no mutations in {data.name}", data.samples[is_empty])
    data = data.columns(~is_empty)
    if not (data.values >= 0).all():
        row, column = np.argwhere(~(data.values >= 0))[0]
        raise InputError(
            f"{data.name}, signature {data.features.index[row]!r}, sample "
            f"{data.samples[column]!r}: {data.values[row, column]:g} is not an exposure. Give "
            "numbers of mutations, not logged or scaled, with 0 for none."
        )
    is_used = np.asarray(data.values.any(axis=1))
    note_dropped("signature", "in none of the samples", data.features.index[~is_used])
    require(is_used.sum() > 1, f"{data.name} has one signature, and so nothing to set it against.")
    return data.rows(is_used)


def _compare(
    run: Run,
    data: Matrix,
    design: Design,
    contrast: Contrast,
    given: Booleans | None,
    is_tested: Booleans,
    permutations: int,
) -> Comparison:
    amounts, ids, totals = data.values, data.features.index, data.values.sum(axis=0)
    ranks = RankTest.of(design.matrix, contrast.weights)
    reference = steady_parts(amounts, ranks) if given is None else given
    shares = against(amounts, reference)
    are_shares = np.ptp(totals) < 0.02 * totals.max()
    if given is None and 2 * (~reference).sum() + are_shares > len(ids):
        notify(
            f"{contrast.name}: so many signatures differ that it is unsure which stay the same. "
            f"They were measured against {examples(ids[reference], 8)}. Name those that you "
            "trust with --reference" + (", or give mutations, not shares." if are_shares else ".")
        )
    if (lacking := int((amounts[reference].sum(axis=0) == 0).sum())) > len(totals) / 10:
        notify(
            f"{contrast.name}: the reference is absent from {plural(lacking, 'sample')}, which so "
            "only show whether a signature is present. Give a wider --reference."
        )
    with progress("Permutations", permutations) as advance:
        rows, random = np.vstack([shares, totals]), np.random.default_rng(run.seed)
        *pvals, burden_pval = ranks.permuted_p(rows, permutations, random, advance)
    fit = fit_rows(log_ratios(shares), design.matrix, contrast.weights, backend=run.backend)
    is_single = len(contrast.parts) == 1

    def statistic(rows: Floats) -> Floats:
        deviates = ranks.deviates(rows)
        return deviates[:, 0] if is_single else np.asarray((deviates**2).mean(axis=1))

    name = "t" if is_single else "f"
    table = pd.DataFrame({name: statistic(shares), "pval": pvals}, ids.rename("feature"))
    if is_single:
        table.insert(0, "log_fc", fit.effects[:, 0])
        extra = {"log_fc_se": np.sqrt(fit.covariance[:, 0, 0] * fit.variance)}
    else:
        extra = {f"log_fc_{part}": fit.effects[:, at] for at, part in enumerate(contrast.parts)}
    table = table.assign(fdr=np.nan, neg_log10_pval=np.abs(np.log10(pvals)), df=ranks.df, **extra)
    if reference.sum() == 1:  # It has nothing to be measured against.
        table.loc[reference] = np.nan
    table = table.assign(
        mean=amounts.mean(axis=1),
        share=(amounts / totals).mean(axis=1),
        present=(amounts > LEAST_SHARE * totals).sum(axis=1),
        reference=reference,
        **{f"{name}_mutations": statistic(amounts), f"{name}_share": statistic(amounts / totals)},
    )[is_tested].reset_index()
    table["fdr"] = discovery_rates(table["pval"].to_numpy(), reference[is_tested])
    order = np.lexsort((-table[name].abs(), table["pval"]))
    table = table.iloc[order].reset_index(drop=True)
    return Comparison(contrast, table, reference, np.nan if are_shares else float(burden_pval))
