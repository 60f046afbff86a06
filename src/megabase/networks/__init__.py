"""Gene regulatory networks: PANDA, PUMA, SPIDER and LIONESS."""

from megabase.networks.inference import panda, puma, spider
from megabase.networks.results import LionessResult, NetworkResult
from megabase.networks.single_samples import lioness

__all__ = ["LionessResult", "NetworkResult", "lioness", "panda", "puma", "spider"]
