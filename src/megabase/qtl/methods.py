"""What a QTL scan did, in sentences for a paper's methods section."""

from collections.abc import Mapping, Sequence
from typing import Any

from megabase.core.errors import in_words, plural
from megabase.qtl.scan.counts import SADDLEPOINT_FROM
from megabase.runtime.record import Record

_MODELS = {
    "linear": "linear regression",
    "mixed": "a linear mixed model, whose variances were fitted by REML for each phenotype",
    "negative-binomial": "a score test in a negative binomial model of the counts",
    "poisson": "a score test in a Poisson model of the counts",
}
_TRANSFORMS = {
    "none": "",
    "inverse-normal": " Each phenotype was first inverse-normal transformed.",
    "residual-normal": " Each phenotype's residuals on the covariates were first inverse-normal "
    "transformed.",
}
_ACAT = "the Cauchy combination (ACAT) of the nominal p-values in its window"


def cis_methods(record: Record, noun: str) -> str:
    """`noun` is what has one p-value: a phenotype, or a group of them."""
    given, summary = record["parameters"], record["summary"]
    test = _ACAT if given["gene_test"] == "acat" else _permutations(given)
    if shared := summary["shared_null"]:
        test += (
            f"; {plural(shared, 'inverse-normal phenotype')} shared permutations of normal scores"
        )
    return (
        f"{_scan(record)} The p-value of a {noun} was {test}. By {_q_values(record)}, "
        f"{summary['significant']:,} of {plural(summary['tested'], noun)} had a cis-QTL at a false "
        f"discovery rate of {given['fdr']:g}."
    )


def nominal_methods(record: Record) -> str:
    summary = record["summary"]
    text = f"{_scan(record)} This gave nominal p-values for {plural(summary['pairs'], 'pair')}."
    if "significant_pairs" not in summary:
        return text
    return (
        f"{text} For the phenotypes with a cis-QTL at a false discovery rate of "
        f"{record['parameters']['fdr']:g}, that rate was converted to a nominal threshold of each "
        f"phenotype's own, which {plural(summary['significant_pairs'], 'pair')} passed."
    )


def independent_methods(record: Record, permutes: bool, cut_off: float) -> str:
    """`cut_off` is the −log10 of the largest p-value that was significant in the cis mapping."""
    given, summary = record["parameters"], record["summary"]
    test = _permutations(given) if permutes else _ACAT
    limit = f" ({10**-cut_off:.3g})" if summary["signals"] else ""
    return (
        f"{_scan(record)} At each locus with a cis-QTL at a false discovery rate of "
        f"{given['fdr']:g}, up to {plural(given['max_signals'], 'lead variant')} were added to the "
        "covariates one at a time, and each signal was then tested again given all the others. A "
        f"signal's p-value was {test}, and could not exceed the largest that was significant in "
        f"the cis mapping{limit}. This gave {plural(summary['signals'], 'independent signal')} at "
        f"{summary['loci']:,} loci."
    )


def interaction_methods(record: Record, terms: Sequence[str]) -> str:
    given, summary = record["parameters"], record["summary"]
    errors = "HC3 sandwich" if given["robust"] else "ordinary"
    return (
        f"{_scan(record, terms)} The tests used {errors} standard errors. The smallest interaction "
        "p-value of each window was corrected for its effective number of tests (eigenMT), and "
        f"then by Benjamini and Hochberg's method. Of {summary['tested']:,} windows, "
        f"{summary['significant']:,} had an interaction at a false discovery rate of "
        f"{given['fdr']:g}."
    )


def trans_methods(record: Record, terms: Sequence[str], has_positions: bool) -> str:
    given, summary = record["parameters"], record["summary"]
    tested = plural(summary["tests"], "pair")
    if given["dense"]:
        kept = f"All {tested} were kept."
    else:
        if has_positions and not given["keep_cis"]:
            tested += f" that lay more than {bases(given['cis_window'])} apart"
        kept = f"Of {tested}, {summary['pairs']:,} had p ≤ {given['pval_threshold']:g}."
    text = f"{_scan(record, terms)} {kept}"
    if not given["permutations"]:
        return text
    return (
        f"{text} The p-value of a phenotype's best variant on another chromosome was "
        f"{_permutations(given)} of normal scores. By {_q_values(record)}, "
        f"{summary['significant']:,} of {plural(summary['tested'], 'phenotype')} had a trans-QTL "
        f"at a false discovery rate of {given['fdr']:g}."
    )


def finemap_methods(record: Record) -> str:
    given, summary = record["parameters"], record["summary"]
    chosen = (
        f"had a cis-QTL at a false discovery rate of {given['fdr']:g}"
        if "cis" in record["inputs"]
        else "were chosen beforehand"
    )
    whitened = " The data were whitened by a linear mixed model." * (given["model"] == "mixed")
    return (
        f"We fine-mapped {summary['loci']:,} loci that {chosen}, each with the variants within "
        f"{bases(given['window'])}, {_cohort(record)}.{_TRANSFORMS[given['transform']]}"
        f"{_filters(record)}{whitened} {_susie(record, summary['credible_sets'])}"
    )


def plot_methods(record: Record, sets: int | None) -> str:
    """`sets` counts the credible sets; it is None where the model has none."""
    return (
        f"{_scan(record)} Linkage (r²) was computed from the dosages of the same samples. Plots by "
        "genotype show the phenotype less the fitted effects of the covariates."
        + ("" if sets is None else f" {_susie(record, sets)}")
    )


def _scan(record: Record, terms: Sequence[str] = ()) -> str:
    """Which pairs were tested, by which model, and after which transform and filters."""
    given = record["parameters"]
    near = f"the variants within {bases(given['window'])}" if "window" in given else "all variants"
    model = _MODELS[given.get("model", "linear")]
    if terms:
        model += (
            f" with an interaction of the genotype and {in_words([f'“{own}”' for own in terms])}"
        )
    return (
        f"Phenotypes were tested against {near}, {_cohort(record)}, by {model}.{_model(record)}"
        f"{_TRANSFORMS[given['transform']]}{_filters(record, halves=len(terms) == 1)}"
    )


def _model(record: Record) -> str:
    """The sentence that a model other than the linear one adds."""
    name, inputs = record["parameters"].get("model", "linear"), record["inputs"]
    if name == "linear":
        return ""
    if name == "mixed":
        effect = "followed the kinship matrix" if "kinship" in inputs else "was the donor"
        return (
            f" The random effect {effect}, and each variant was tested at the variance ratio of "
            "the model without it (Kang et al. 2010)."
        )
    size = "library size" if "library_sizes" in inputs else "sum over the phenotypes"
    dispersion = ", dispersions maximised the adjusted likelihood of Cox and Reid (1987),"
    return (
        f" The offset was the logarithm of each sample's {size}"
        f"{dispersion if name == 'negative-binomial' else ','} and tails beyond |z| = "
        f"{SADDLEPOINT_FROM:g} came from a saddlepoint approximation (Dey et al. 2017)."
    )


def _cohort(record: Record) -> str:
    summary = record["summary"]
    donors = f" of {plural(summary['donors'], 'donor')}" if "donors" in summary else ""
    paired = " and a phenotype's paired covariate" * ("paired_covariate" in record["inputs"])
    covariates = plural(summary["covariates"], "covariate")
    return f"in {plural(summary['samples'], 'sample')}{donors} with {covariates}{paired}"


def _filters(record: Record, *, halves: bool = False) -> str:
    given = record["parameters"]
    wording = {
        "mac": "a minor allele count of at least {:,}",
        "maf": "a minor allele frequency of at least {:g}",
        "min_info": "an imputation quality of at least {:g}",
        "min_call_rate": "a call rate of at least {:g}",
    }
    if halves:
        wording["interaction_maf"] = (
            "a frequency of at least {:g} in each half of the term's values"
        )
    needs = [text.format(given[name]) for name, text in wording.items() if given[name]]
    needs += ["no failed filter"] * (given["filters"] == "pass")
    needs += ["an allele other than *"] * (given["star_alleles"] == "drop")
    rule = f"Variants needed {in_words(needs)}" if needs else "No variant was filtered by frequency"
    return f" {rule}, and missing genotypes took the variant's mean."


def _permutations(given: Mapping[str, Any]) -> str:
    count = plural(given["permutations"], "permutation")
    whitened = " of the whitened residuals" * (given.get("model") == "mixed")
    return f"taken from a Beta distribution fitted to {count}{whitened}"


def _q_values(record: Record) -> str:
    pi0, at = record["summary"]["pi0"], record["parameters"]["qvalue_lambda"]
    if pi0 == 1:
        return "Benjamini and Hochberg's method"
    return f"Storey's q-values (π₀ = {pi0:.2f}{'' if at is None else f' at λ = {at:g}'})"


def _susie(record: Record, sets: int) -> str:
    given = record["parameters"]
    df = "the residual" if given["df"] == "residual" else "the samples'"
    return (
        f"SuSiE was fitted with up to {plural(given['max_effects'], 'effect')} and {df} degrees of "
        f"freedom. It gave {plural(sets, 'credible set')} of {100 * given['coverage']:g}% coverage "
        f"whose variants all correlate at |r| ≥ {given['min_purity']:g}."
    )


def bases(count: int) -> str:
    for unit, size in (("Mb", 10**6), ("kb", 10**3)):
        if count and count % size == 0:
            return f"{count // size:,} {unit}"
    return f"{count:,} bp"
