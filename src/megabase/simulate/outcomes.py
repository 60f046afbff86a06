"""Patients whose class, drug response and survival follow from known features."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from megabase.core.errors import require


@dataclass(frozen=True, eq=False)
class Patients:
    blocks: dict[str, pd.DataFrame]
    """Features × samples."""
    samples: pd.DataFrame
    truth: dict[str, list[str]]
    """The planted features, by the column that they drive."""


def simulate_patients(*, samples: int = 200, genes: int = 400, seed: int = 0) -> Patients:
    """Expression in correlated modules, and mutations.

    `subtype` has three classes, each with three raised genes. `drug_a` rises with two genes and
    falls with a third, and `drug_b` follows a mutation. The hazard behind `years` and `event`
    rises with `age` and two genes; a third ('benefit') matters only by its product with `arm`.
    """
    require(genes >= 20 and samples >= 10, "Simulate at least 20 genes and 10 samples.")
    random = np.random.default_rng(seed)
    ids, names = [f"P{i:04}" for i in range(samples)], [f"GENE{i}" for i in range(genes)]
    modules = random.normal(size=(10, samples))[np.arange(genes) % 10]
    values = 0.5 * modules + 0.87 * random.normal(size=(genes, samples))
    subtypes = random.permutation(np.arange(samples) % 5 // 2)
    values[:9] += 1.8 * (np.arange(9)[:, None] // 3 == subtypes)
    mutated = random.random((20, samples)) < 0.2
    age, arm = random.normal(60, 10, samples), random.integers(0, 2, samples)
    risk = 0.04 * (age - 60) + 0.8 * (values[12] + values[13]) - 2 * (arm - 0.5) * values[14]
    ends, censoring = random.exponential(5 * np.exp(-risk)), random.uniform(2, 15, samples)
    sheet = {
        "subtype": np.array(["basal", "luminal", "mixed"])[subtypes],
        "drug_a": values[9] + values[10] - values[11] + random.normal(size=samples),
        "drug_b": 3 * mutated[0] + random.normal(size=samples),
        "years": np.minimum(ends, censoring),
        "event": (ends <= censoring).astype(int),
        "age": age.round(),
        "arm": np.array(["control", "treated"])[arm],
    }
    blocks = {
        "expression": pd.DataFrame((values + 8).round(3), names, ids),
        "mutations": pd.DataFrame(mutated.astype(int), [f"MUT{i}" for i in range(20)], ids),
    }
    truth = {"subtype": names[:9], "drug_a": names[9:12], "drug_b": ["MUT0"]}
    truth |= {"years": names[12:14], "benefit": [names[14]]}
    return Patients(blocks, pd.DataFrame(sheet, pd.Index(ids, name="sample")), truth)


def simulate_courses(*, subjects: int = 150, genes: int = 8, seed: int = 0) -> Patients:
    """Time courses in which two genes each flare once. `order` says which came first."""
    random = np.random.default_rng(seed)
    rows, courses = [], []
    for subject in range(subjects):
        days = np.cumsum(random.integers(5, 15, random.integers(4, 8)))
        course = random.normal(0, 0.3, (genes, len(days)))
        first, second = random.choice(len(days), 2, replace=False)
        course[[0, 1], [first, second]] += 3
        courses.append(course)
        order = "forward" if first < second else "reverse"
        rows += [(f"P{subject:04}_{day}", f"P{subject:04}", day, order) for day in days]
    sheet = pd.DataFrame(rows, columns=["sample", "patient", "day", "order"]).set_index("sample")
    names = [f"GENE{i}" for i in range(genes)]
    matrix = pd.DataFrame(np.hstack(courses), names, sheet.index)
    return Patients({"expression": matrix}, sheet, {"order": names[:2]})
