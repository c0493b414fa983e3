"""Text to vectors: the models that do it, and a store that remembers their answers."""

from router_svc.embedding.embedder import Embedder, ModelUnavailable
from router_svc.embedding.models import load_embedders
from router_svc.embedding.store import VectorStore

__all__ = ["Embedder", "ModelUnavailable", "VectorStore", "load_embedders"]
