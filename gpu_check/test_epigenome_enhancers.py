import pandas as pd

from megabase import epigenome
from megabase.simulate.linked_activity import simulate_linked_activity
from megabase.simulate.regulome import simulate_regulome


def compare(timed, device, work, analysis):
    expected = timed(work, "CPU", lambda: analysis(device="cpu"))
    found = timed(
        work, f"{device}, reference", lambda: analysis(device=device, kernels="reference")
    )
    assert len(expected) > 0
    pd.testing.assert_frame_equal(found, expected)


def test_motifs(device, full_size, timed, tmp_path):
    genes, regulators = (3000, 300) if full_size else (12, 3)
    simulate_regulome(tmp_path, genes=genes, regulators=regulators, samples=2)
    files = {"genome": tmp_path / "genome.fa", "gtf": tmp_path / "genes.gtf"}

    def analysis(**where):
        return epigenome.motifs(tmp_path / "motifs.jaspar", **files, quiet=True, **where).sites

    compare(timed, device, "epigenome motifs", analysis)


def test_links(device, full_size, timed, tmp_path):
    study = simulate_linked_activity(tmp_path, genes=10_000 if full_size else 100)
    given = {"activity": study.activity, "expression": study.expression, "gtf": study.gtf}

    def analysis(**where):
        return epigenome.links(
            study.elements, **given, activity_values="log", quiet=True, **where
        ).links

    compare(timed, device, "epigenome links", analysis)
