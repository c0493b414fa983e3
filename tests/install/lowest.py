"""`make lowest`: run tests with every dependency at the lower bound that pyproject.toml gives it.

Arguments replace `TESTS` and go to pytest. After lowering a bound, run all of tests/integration.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.packages import ROOT, Environment

# .ci/run tests the third extra, sentence-transformers, at its lower bound already.
EXTRAS = ["a2a", "sheet"]

# Between them and `FETCHES`, these use every dependency.
TESTS = {
    "tests/unit": "cel-expr-python, jmespath, jsonschema-rs, msgspec, pydantic, pystemmer, pyyaml",
    "tests/integration/test_a2a.py": "a2a-sdk",
    "tests/integration/test_calls.py": "aetcd, aiohttp, alembic, sqlalchemy, yarl",
    "tests/integration/test_cli.py": "pydantic-settings, rich, structlog, typer, uvloop",
    "tests/integration/test_console.py": "cryptography, httpx, jinja2, starlette, uvicorn",
    "tests/integration/test_embedding.py": "numpy, onnx, onnxruntime, safetensors, tokenizers",
    "tests/integration/test_grpc_providers.py": "grpcio and its health and reflection, protobuf",
    "tests/integration/test_local_etcd.py": "py-rattler",
    "tests/integration/test_mcp_providers.py": "mcp-types",
    "tests/integration/test_oauth.py": "pyjwt",
    "tests/integration/test_jetstream_queues.py": "nats-py",
    "tests/integration/test_replicas.py": "valkey",
    "tests/integration/test_shaping.py": "webencodings",
    "tests/integration/test_sheet_providers.py": "defusedxml, openpyxl",
    "tests/integration/test_sql_providers.py": "psycopg",
    "tests/integration/test_telemetry.py": "opentelemetry, prometheus-client",
}

# Run with an empty cache, so that py-rattler and huggingface-hub really download.
FETCHES = [("reach_stack.programs", "etcd"), ("router_svc.embedding",)]

# What the tests import. The `dev` group's own bounds would raise those under test.
TOOLS = [
    *("pytest", "pytest-asyncio", "pytest-timeout", "pytest-xdist", "hypothesis", "trustme"),
    *("a2a-sdk[http-server]", "anthropic", "authlib", "flask", "google-genai", "grpcio-tools"),
    *("joserfc", "openai", "openapi-core", "openapi-spec-validator", "standardwebhooks"),
    *("mcp>=2.3.0", "xmltodict"),
]


def main():
    with tempfile.TemporaryDirectory() as scratch:
        # The oldest releases have no wheels for later Pythons.
        environment = Environment(Path(scratch, "venv"), python="3.11")
        environment.install_lowest(ROOT, EXTRAS)
        kept = [f"{name}=={version}" for name, version in environment.packages().items()]
        environment.install(*TOOLS, *kept)
        for words in FETCHES:
            empty_cache = {**os.environ, "XDG_CACHE_HOME": scratch}
            subprocess.run([environment.python, "-m", *words], env=empty_cache, check=True)
        # These are slow, and use no library that the other tests do not.
        slow = "public_sets or under_a_backlog or any_scrape or every_required_argument"
        chosen = sys.argv[1:] or ["-n2", "-k", f"not ({slow})", *TESTS]
        command = [environment.python, "-m", "pytest", *chosen]
        return subprocess.run(command, cwd=ROOT).returncode


if __name__ == "__main__":
    sys.exit(main())
