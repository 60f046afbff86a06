"""Normalise, correct, test and cluster expression data."""
