"""Candidate regulatory elements, and their links to genes."""

from megabase.epigenome.enhancers.consensus import ElementsResult, elements
from megabase.epigenome.enhancers.linking import LinksResult, links

__all__ = ["ElementsResult", "LinksResult", "elements", "links"]
