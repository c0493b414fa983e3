"""`python -m router_svc.embedding` fetches the default models, so that no start has to."""

import sys

from router_svc.embedding import ModelUnavailable, load_embedders

try:
    for embedder in load_embedders(progress=True):
        print(f"Model ready: {embedder.name}")
except ModelUnavailable as error:
    sys.exit(str(error))
