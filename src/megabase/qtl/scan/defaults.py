"""Defaults that depend on which other options the caller passed."""

from megabase.core.errors import require
from megabase.qtl.options import COUNT_MODELS
from megabase.runtime.analysis import current_call
from megabase.runtime.start import began_without


def least_count(usual: int) -> int:
    """--mac. It is `usual` if no frequency is given either, except in a run that 0.1.0 began."""
    arguments, given = current_call.get().arguments, current_call.get().given
    if arguments["mac"] is not None:
        return int(arguments["mac"])
    has_maf = "maf" in given and arguments["maf"] is not None
    return 0 if has_maf or began_without("mac") else usual


def chosen_gene_test() -> str:
    """--gene-test, with auto settled."""
    call = current_call.get()
    chosen, model = call.arguments["gene_test"], call.arguments["model"]
    if model not in COUNT_MODELS:
        return "permutation" if chosen == "auto" else str(chosen)
    require(
        chosen != "permutation",
        "Counts of different library sizes are not exchangeable, so they cannot be permuted. "
        "Leave out --gene-test, or give acat.",
    )
    return "acat"


def chosen_null(usual: str = "shared", *, model: str = "linear") -> str:
    """--null, with auto settled. Who gives a seed expects the permutations that it gave before."""
    call = current_call.get()
    if model != "linear":
        require(
            call.arguments["null"] != "shared",
            f"Under the {model} model each phenotype has a null of its own. Leave out --null.",
        )
        return "own"
    if call.arguments["null"] != "auto":
        return str(call.arguments["null"])
    return "own" if "seed" in call.given or began_without("null") else usual
