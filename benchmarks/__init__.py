"""megabase beside its peers. Run a module from the repository root: python -m benchmarks.qtl"""
