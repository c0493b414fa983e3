"""Each peer lives in an environment of its own, in the user's cache folder."""

import platform
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from agent_reach.home import cache_folder
from benchmarks.rig import BenchmarkError, output_of, progress


def installed_python(name: str, requirements: Sequence[str]) -> Path:
    folder = cache_folder() / "benchmarks" / f"{name}-python{platform.python_version()}"
    python, stamp = folder / "bin" / "python", folder / "installed.txt"
    wanted = "\n".join(requirements)
    if python.exists() and stamp.exists() and stamp.read_text() == wanted:
        return python
    uv = shutil.which("uv") or shutil.which("uv", path=Path(__file__).parents[1] / ".tools/bin")
    if uv is None:
        raise BenchmarkError(f"uv is needed to install {name}. `make bench` brings it.")
    progress(f"Installing {name} into {folder}")
    # The same interpreter as Reach's, so that the ratio does not compare Pythons.
    output_of([uv, "venv", "--clear", "--seed", "--python", sys.executable, folder], timeout=60)
    # pip, because uv ignores a CPU build of PyTorch that pip has been configured with.
    output_of([python, "-m", "pip", "install", "--no-compile", *requirements], timeout=1800)
    stamp.write_text(wanted)
    return python
