"""Prediction from one or many omics."""
