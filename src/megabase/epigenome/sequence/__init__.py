"""A convolutional network on DNA: train it, and score sequences, regions and variants."""

from megabase.epigenome.sequence.network import SequenceNetwork
from megabase.epigenome.sequence.saving import load_network
from megabase.epigenome.sequence.scoring import ScoreResult, score
from megabase.epigenome.sequence.training import TrainResult, train

__all__ = ["ScoreResult", "SequenceNetwork", "TrainResult", "load_network", "score", "train"]
