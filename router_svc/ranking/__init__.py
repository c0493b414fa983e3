"""Hybrid ranking of cards against an intent, and the verdict on whether any fits."""

from router_svc.ranking.document import Document, parameter_text
from router_svc.ranking.index import Hit, Index, Ranking
from router_svc.ranking.indexer import Indexer
from router_svc.ranking.verdict import DEFAULT_THRESHOLD, Verdict

__all__ = [
    "DEFAULT_THRESHOLD",
    "Document",
    "Hit",
    "Index",
    "Indexer",
    "Ranking",
    "Verdict",
    "parameter_text",
]
