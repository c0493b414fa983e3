"""Write the stubs in agent_reach/v1, or with --check fail if they differ from the contracts."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

PROTO = Path(__file__).resolve().parent
PACKAGE = Path("agent_reach/v1")


def generate(into: Path) -> None:
    contracts = sorted((PROTO / PACKAGE).glob("*.proto"))
    services = [path for path in contracts if "\nservice " in path.read_text(encoding="utf-8")]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    for files, outputs in [
        (contracts, [f"--python_out={into}", f"--mypy_out=quiet:{into}"]),
        (services, [f"--grpc_python_out={into}", f"--mypy_grpc_out=quiet:{into}"]),
    ]:
        command = [sys.executable, "-m", "grpc_tools.protoc", f"-I{PROTO}", *outputs, *files]
        subprocess.run(command, check=True, env={**os.environ, "PATH": path})


def stubs(root: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in (root / PACKAGE).glob("*_pb2*")}


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        generate(Path(scratch))
        fresh, committed = stubs(Path(scratch)), stubs(PROTO.parent)
    drifted = sorted(name for name in fresh | committed if fresh.get(name) != committed.get(name))
    if "--check" in sys.argv:
        if drifted:
            print(f"Stubs differ from proto/: {', '.join(drifted)}. Run `make proto`.")
        return bool(drifted)
    for name in drifted:
        target = PROTO.parent / PACKAGE / name
        if name in fresh:
            target.write_bytes(fresh[name])
        else:
            target.unlink()
    return 0


if __name__ == "__main__":
    sys.exit(main())
