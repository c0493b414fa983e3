"""Text to vectors: the models that do it, and a store that remembers their answers."""

import os

from router_svc.embedding.embedder import Embedder, ModelUnavailable
from router_svc.embedding.models import load_embedders
from router_svc.embedding.store import VectorStore

__all__ = ["Embedder", "ModelUnavailable", "VectorStore", "load_embedders"]

# ONNX Runtime reports usage to its maker, and leaves a device id on disk, unless this is set first.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
