# mypy: ignore-errors
"""semantic-router on its own local encoder. Runs in the peer's environment: ROUTES VECTORS PORT.

For each line of intent it answers with the seconds that routing took, and the routes.
"""

import gc
import json
import socketserver
import sys
import time
from pathlib import Path

import numpy as np
import torch
from semantic_router import IndexedRouter
from semantic_router.encoders import LocalEncoder
from semantic_router.index import LocalIndex
from sentence_transformers import SentenceTransformer


def serve(routes: Path, vectors: Path, port: int) -> None:
    torch.set_num_threads(1)
    given = json.loads(routes.read_text())
    # LocalEncoder's constructor can pin neither the revision nor the precision.
    encoder = LocalEncoder.model_construct(name=given["model"], device="cpu")
    encoder._model = SentenceTransformer(
        given["model"], revision=given["revision"], device="cpu", model_kwargs={"dtype": "float32"}
    )
    index = LocalIndex()
    index.add(np.load(vectors).tolist(), given["names"], given["utterances"])
    router = IndexedRouter(encoder, index=index)
    # Otherwise full collections, of half a second each, would make its p95.
    gc.freeze()

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            for line in self.rfile:
                started = time.perf_counter()
                choices = router(line.decode().strip(), limit=5)
                answer = [time.perf_counter() - started, [choice.name for choice in choices]]
                self.wfile.write(json.dumps(answer).encode() + b"\n")

    socketserver.TCPServer(("127.0.0.1", port), Handler).serve_forever()


if __name__ == "__main__":
    serve(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
