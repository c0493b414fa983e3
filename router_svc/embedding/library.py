"""Runs any model of the sentence-transformers library, on a GPU if there is one."""

import hashlib
import threading
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from router_svc.embedding.embedder import MAX_CHARACTERS, MAX_TOKENS


class LibraryEmbedder:
    """Raises ImportError without the `sentence-transformers` extra."""

    def __init__(self, model: str, revision: str | None) -> None:
        self._model = import_module("sentence_transformers").SentenceTransformer(
            model, revision=revision, trust_remote_code=False, model_kwargs={"dtype": "float32"}
        )
        if (self._model.max_seq_length or 0) > MAX_TOKENS:
            self._model.max_seq_length = MAX_TOKENS
        # The library reconfigures its tokenizer on each call.
        self._lock = threading.Lock()
        digest = hashlib.sha256(repr(self._model).encode())
        for tensor in self._model.state_dict().values():
            digest.update(tensor.cpu().numpy().tobytes())
        self.name = f"{Path(model).name}@library-{digest.hexdigest()[:16]}"

    def encode(self, texts: Sequence[str]) -> NDArray[np.float32]:
        # The lock is given up between small batches, so a query never waits for a whole build.
        return np.concatenate([self._encode(texts[n : n + 8]) for n in range(0, len(texts), 8)])

    def _encode(self, texts: Sequence[str]) -> NDArray[np.float32]:
        short = [text[:MAX_CHARACTERS] for text in texts]
        with self._lock:
            vectors = self._model.encode(short, normalize_embeddings=True, show_progress_bar=False)
        return np.asarray(vectors, np.float32)
