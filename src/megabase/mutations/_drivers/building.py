"""Making the site table: one coding sequence for each gene, and its splice sites."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from megabase.core.arrays import Array, Booleans, Integers
from megabase.core.errors import require
from megabase.core.notices import journal, note_dropped
from megabase.core.progress import progress
from megabase.io.genome.coding import Coding, read_coding
from megabase.io.genome.reference import UNKNOWN, bases_at, each_base, read_chromosomes
from megabase.io.ids import match_chromosomes
from megabase.mutations._drivers import codons
from megabase.mutations._drivers.sites import STRETCH, Sites

# Essential splice sites, as places in an intron from its donor's end and from its acceptor's.
_DONOR, _ACCEPTOR = np.array([0, 1, 4]), np.array([0, 1])
_COPY = "a copy of a gene of the same name on another chromosome"
_MITOCHONDRIAL = "mitochondrial, with another genetic code and other mutational processes"
_ABSENT = "the chromosome is not in the genome"
_INCOMPLETE = "no coding sequence in whole codons"
_BEYOND, _STOPS = "beyond the end of its chromosome", "a stop codon inside the coding sequence"
_UNKNOWN_BASES = "unknown bases in the coding sequence"
_PLACED = r"(NC_|CM)\d+\.\d+|[^_.]+"


def build_sites(genome: Path, gtf: Path, rule: str) -> Sites:
    """`rule` is longest or canonical. What is left out is kept in the table, and not said."""
    with journal(quiet=True) as notes:
        coding = read_coding(gtf)
        candidates = _candidates(coding.transcripts, rule, gtf)
    faults = pd.Series(_ABSENT, candidates["gene"].unique(), dtype=object)
    tables: list[pd.DataFrame] = []
    kinds, stretches = [], []
    by_chrom = dict(iter(candidates.groupby("chrom", sort=False)))
    with progress("Listing the genes' sites", len(candidates)) as advance:
        for name, bases in read_chromosomes(genome, list(by_chrom)) if by_chrom else ():
            chromosome = _Chromosome(name, bases, coding)
            chosen, own_faults = chromosome.choose(by_chrom[name])
            faults[own_faults.index] = own_faults
            if len(chosen):
                own = chromosome.spell(chosen)
                own_kinds, own_stretches, sizes = own.sites()
                own_stretches["gene"] += sum(map(len, tables))
                tables.append(chosen.assign(cds_length=own.lengths, sites=sizes))
                kinds.append(own_kinds)
                stretches.append(own_stretches)
                del own
            advance(len(by_chrom[name]))
            del chromosome, bases
    _require_match(faults, genome, gtf)
    with journal(quiet=True) as later:
        for reason, genes in faults[faults != ""].groupby(faults, sort=False):
            note_dropped("gene", str(reason), genes.index)
    dropped = [
        entry | {"reason": entry["reason"].replace(str(gtf), "the GTF")}
        for entry in (*notes.dropped, *later.dropped)
    ]
    columns = ["gene", "gene_id", "transcript_id", "chrom", "strand", "cds_length", "sites"]
    joined = np.concatenate(stretches)
    joined = joined[np.argsort(joined["start"], kind="stable")]
    genes = pd.concat(tables, ignore_index=True)[columns]
    return Sites(genes, np.concatenate(kinds), joined, dropped)


def _candidates(transcripts: pd.DataFrame, rule: str, gtf: Path) -> pd.DataFrame:
    """The transcripts that may stand for their gene, the preferred ones first."""
    require(
        rule != "canonical" or bool(transcripts["is_canonical"].any()),
        f"{gtf} tags no transcript as MANE Select, RefSeq Select or Ensembl canonical. Leave out "
        "--transcript canonical.",
    )
    chroms = transcripts["chrom"]
    special = match_chromosomes(["Y", "M"], chroms.unique(), numbers=False)
    # Reads from a pseudoautosomal region are mapped to X, and those of a patch to its chromosome.
    remoteness = np.select([~chroms.str.fullmatch(_PLACED), chroms == special.get("Y")], [2, 1], 0)
    is_other = ~transcripts["is_canonical"] & (rule == "canonical")
    keys = (-transcripts["length"], transcripts["is_doubtful"], is_other, remoteness)
    ranked = transcripts.iloc[np.lexsort(keys)]
    is_copy = ranked["chrom"] != ranked.groupby("gene")["chrom"].transform("first")
    note_dropped("gene", _COPY, ranked[is_copy].drop_duplicates(["gene", "chrom"])["gene"])
    ranked = ranked[~is_copy]
    for reason, is_unfit in {
        _MITOCHONDRIAL: ranked["chrom"] == special.get("M"),
        "no strand": ranked["strand"] == ".",
        _INCOMPLETE: (ranked["length"] % 3 > 0) | (ranked["phase"] > 0),
    }.items():
        before, ranked = ranked["gene"], ranked[~is_unfit[ranked.index]]
        note_dropped("gene", reason, before[~before.isin(ranked["gene"])].unique())
    return ranked


def _require_match(faults: pd.Series, genome: Path, gtf: Path) -> None:
    sound, broken = int((faults == "").sum()), int(faults.isin([_STOPS, _BEYOND]).sum())
    require(
        broken <= sound,
        f"In {broken:,} of {broken + sound:,} genes of {gtf}, the coding sequence has stop codons "
        f"inside or lies beyond its chromosome in {genome}. Give a GTF and a genome of one build.",
    )
    require(
        sound > 0,
        f"No gene of {gtf} has a whole coding sequence of known bases in {genome}, apart from "
        "mitochondrial ones. Give a whole annotation, and a genome that is not hard-masked.",
    )


@dataclass(frozen=True)
class _Chromosome:
    name: str
    bases: Array
    coding: Coding

    def read(self, positions: Integers, steps: Integers) -> Array:
        """The bases on the plus strand where the step is 1, and on the other where it is −1."""
        bases = bases_at(self.bases, positions)
        return np.where(steps > 0, bases, codons.COMPLEMENT[bases])

    def choose(self, waiting: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series]:
        """Each gene's first sound transcript. By gene, '' or else its first one's fault."""
        chosen: list[pd.DataFrame] = []
        faults: list[pd.Series] = []
        while len(waiting):
            first = waiting.drop_duplicates("gene").sort_index()
            own = self.spell(first).faults()
            faults.append(pd.Series(own, first["gene"], dtype=object))
            chosen.append(first[own == ""])
            waiting = waiting.drop(first.index)
            waiting = waiting[~waiting["gene"].isin(chosen[-1]["gene"])]
        found = pd.concat(chosen).sort_index()
        return found, faults[0].mask(faults[0].index.isin(found["gene"]), "")

    def spell(self, transcripts: pd.DataFrame) -> "_Sequences":
        """`transcripts` are in the order of their index."""
        pieces = self.coding.pieces
        low, high = (
            np.searchsorted(pieces["transcript"], transcripts.index, side)
            for side in ("left", "right")
        )
        owner, number = each_base(high - low)
        step = np.where(transcripts["strand"] == "-", -1, 1).astype(np.int8)[owner]
        rows = np.where(step > 0, low[owner] + number, high[owner] - 1 - number)
        start, end = (pieces[column].to_numpy()[rows] for column in ("start", "end"))
        first, size = np.where(step > 0, start, end - 1), end - start
        if not self.coding.marks_stops:
            last = (high - low).cumsum() - 1
            size[last] += 3 * self._stop_follows(first[last] + step[last] * size[last], step[last])
        return _Sequences(self, owner, first, size, step)

    def _stop_follows(self, beyond: Integers, steps: Integers) -> Booleans:
        bases = np.column_stack([self.read(beyond + steps * at, steps) for at in range(-3, 3)])
        triplets = bases.reshape(-1, 2, 3)
        is_stop = codons.IS_STOP[_codons(triplets)] & (triplets != UNKNOWN).all(axis=2)
        return np.asarray(is_stop[:, 1] & ~is_stop[:, 0])


@dataclass(frozen=True)
class _Sequences:
    """Some coding sequences, as pieces in the order of reading."""

    chromosome: _Chromosome
    owner: Integers
    first: Integers
    size: Integers
    step: Integers

    @cached_property
    def lengths(self) -> Integers:
        return np.bincount(self.owner, self.size).astype(np.int64)

    @cached_property
    def steps(self) -> Integers:
        return np.repeat(self.step, self.size)

    @cached_property
    def positions(self) -> Integers:
        piece, within = each_base(self.size)
        return np.asarray(self.first[piece] + self.steps * within)

    @cached_property
    def triplets(self) -> Array:
        return self.chromosome.read(self.positions, self.steps).reshape(-1, 3)

    @cached_property
    def selenocysteines(self) -> Integers:
        """The numbers of those codons."""
        marked = self.chromosome.coding.selenocysteines
        marked = marked[marked["chrom"] == self.chromosome.name]
        starts = np.where(marked["strand"] == "-", 1 - marked["end"], marked["start"])
        found = np.flatnonzero(_codons(self.triplets) == codons.TGA)
        return found[np.isin(self.positions[3 * found] * self.steps[3 * found], starts)]

    def faults(self) -> Array:
        """For each sequence, why it cannot be used, or ''."""
        ends = self.lengths.cumsum() // 3
        is_stop = codons.IS_STOP[_codons(self.triplets)]
        is_stop[ends - 1] = is_stop[self.selenocysteines] = False
        of_codons = {
            _BEYOND: np.flatnonzero(self.positions >= len(self.chromosome.bases)) // 3,
            _UNKNOWN_BASES: np.flatnonzero(self.triplets == UNKNOWN) // 3,
            _STOPS: np.flatnonzero(is_stop),
        }
        faults = np.full(len(ends), "", object)
        for fault, numbers in reversed(of_codons.items()):
            faults[np.searchsorted(ends, numbers, "right")] = fault
        return faults

    def sites(self) -> tuple[Array, Array, Integers]:
        """The kinds of all sites, their stretches, and how many sites each sequence has."""
        roles = 3 * _codons(self.triplets)[:, None] + np.arange(3, dtype=np.uint8)
        roles[self.selenocysteines] = codons.SELENOCYSTEINE_ROLE
        piece, at = self._splice_sites()
        owner, ends = self.owner[piece], self.lengths.cumsum()
        kinds = np.insert(
            self._kinds(self.positions, self.steps, roles.ravel()),
            ends[owner],
            self._kinds(at, self.step[piece], codons.SPLICE_ROLE),
        )
        splices = np.bincount(owner, minlength=len(ends))
        exons, introns = np.empty(len(self.owner), STRETCH), np.empty(len(at), STRETCH)
        # On the minus strand, a piece's leftmost base is its last.
        back = (self.size - 1) * (self.step < 0)
        exons["start"], exons["gene"] = self.first - back, self.owner
        exons["end"] = exons["start"] + self.size
        exons["site"] = self.size.cumsum() - self.size - (ends - self.lengths)[self.owner] + back
        introns["start"], introns["end"], introns["gene"] = at, at + 1, owner
        introns["site"] = self.lengths[owner] + each_base(splices)[1]
        return kinds, np.concatenate([exons, introns]), self.lengths + splices

    def _splice_sites(self) -> tuple[Integers, Integers]:
        """The piece before each, and its position. Some annotated introns are a base long."""
        before = np.flatnonzero(np.diff(self.owner) == 0)
        step = self.step[before]
        donor = self.first[before] + step * self.size[before]
        length = ((self.first[before + 1] - donor) * step)[:, None]
        places = np.hstack([np.tile(_DONOR, (len(before), 1)), length - 1 - _ACCEPTOR])
        places.sort(axis=1)
        is_site = (places >= 0) & (places < length) & (np.diff(places, prepend=-9) > 0)
        intron = np.nonzero(is_site)[0]
        return before[intron], donor[intron] + step[intron] * places[is_site]

    def _kinds(self, positions: Integers, steps: Integers, roles: Array | int) -> Array:
        before, base, after = (
            self.chromosome.read(positions + shift * steps, steps) for shift in (-1, 0, 1)
        )
        return codons.kinds_of(before, base, after, roles)


def _codons(triplets: Array) -> Array:
    """An unknown base is read as A."""
    return np.asarray(
        16 * (triplets[..., 0] & 3) + 4 * (triplets[..., 1] & 3) + (triplets[..., 2] & 3)
    )
