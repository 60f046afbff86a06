"""Cohorts with planted truth."""

from megabase.simulate.cohort import Cohort, CohortFiles, simulate_cohort, write_cohort

__all__ = ["Cohort", "CohortFiles", "simulate_cohort", "write_cohort"]
