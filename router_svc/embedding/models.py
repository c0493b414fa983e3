"""Finds a model, converts it once, and loads it from the user's cache ever after."""

import hashlib
import shutil
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from agent_reach.home import cache_folder
from router_svc.embedding.embedder import Embedder, ModelUnavailable
from router_svc.embedding.library import LibraryEmbedder

# Part of every cache path and embedder name: raise it when conversion changes the vectors.
_FORMAT = "int8-v1"
_FILES = (
    "config.json",
    "modules.json",
    "1_Pooling/config.json",
    "tokenizer.json",
    "model.safetensors",
)
_LIBRARY_PREFIX = "sentence-transformers:"


class _NotForOnnx(Exception):
    """The checkpoint is not of a shape that the ONNX graph can be assembled from."""


@dataclass(frozen=True)
class _HubModel:
    label: str
    revision: str = "main"

    def cache_key(self) -> str:
        return f"{self.label}@{self.revision}"

    def fetch(self, progress: bool) -> Path:
        from huggingface_hub import snapshot_download
        from huggingface_hub.utils.tqdm import tqdm

        class Bar(tqdm):
            def __init__(self, *args: object, **options: object) -> None:
                super().__init__(*args, **options | {"disable": not progress})  # type: ignore[no-untyped-call]

        try:
            return Path(
                snapshot_download(
                    self.label, revision=self.revision, allow_patterns=list(_FILES), tqdm_class=Bar
                )
            )
        except Exception as error:  # the hub's errors and its transports' share no base class
            raise ModelUnavailable(
                f"The model {self.label} is not a folder here and cannot be downloaded: "
                f"{_summary(error)} Check the name and the way to huggingface.co (HTTPS_PROXY, "
                "HF_ENDPOINT, HF_HUB_OFFLINE), or name a local folder that holds the model."
            ) from error


@dataclass(frozen=True)
class _FolderModel:
    folder: Path
    revision: None = None

    @property
    def label(self) -> str:
        return str(self.folder)

    def cache_key(self) -> str:
        _require_files(self.folder)
        stats = [(self.folder / file).stat() for file in _FILES]
        return f"{self.folder}{[(stat.st_size, stat.st_mtime_ns) for stat in stats]}"

    def fetch(self, progress: bool) -> Path:
        return self.folder


DEFAULT_MODELS = (
    _HubModel(
        "ibm-granite/granite-embedding-107m-multilingual",
        "d6cffd338414d6a1c1f5decfad5fec62eebc90d5",
    ),
    _HubModel("sentence-transformers/all-MiniLM-L6-v2", "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"),
)


def load_embedders(model: str = "default", *, progress: bool = False) -> list[Embedder]:
    """Load "default" (a multilingual model, then an English one), a hub name or a folder.

    A model runs on ONNX Runtime if it can, and otherwise on the sentence-transformers library,
    which the prefix "sentence-transformers:" also asks for. Blocking. Raises ModelUnavailable.
    """
    sources = _sources(model.removeprefix(_LIBRARY_PREFIX))
    if model.startswith(_LIBRARY_PREFIX):
        return [_load_library(source, "is set to run on that library.") for source in sources]
    return [_load(source, progress) for source in sources]


def _sources(model: str) -> Sequence[_HubModel | _FolderModel]:
    if model == "default":
        return DEFAULT_MODELS
    folder = Path(model).expanduser()
    if folder.is_dir():
        return [_FolderModel(folder.resolve())]
    if model.startswith(("/", ".", "~")):
        raise ModelUnavailable(
            f"There is no folder {folder}. Name one that holds a sentence-transformers model."
        )
    return [_HubModel(model)]


def _load(source: _HubModel | _FolderModel, progress: bool) -> Embedder:
    try:
        return _load_onnx(source, progress)
    except _NotForOnnx as cause:
        return _load_library(source, f"cannot be used on ONNX Runtime: {_summary(cause)}")


def _load_library(source: _HubModel | _FolderModel, why: str) -> Embedder:
    try:
        return LibraryEmbedder(source.label, source.revision)
    except Exception as error:  # the library passes on the errors of all that it builds on
        if isinstance(error, ModuleNotFoundError) and error.name == "sentence_transformers":
            raise ModelUnavailable(
                f"The sentence-transformers extra is not installed, and the model {source.label} "
                f"{why} Run `uv sync --extra sentence-transformers` or `pip install "
                "'.[sentence-transformers]'` in Reach's folder, or choose the model 'default'."
            ) from error
        raise ModelUnavailable(
            f"sentence-transformers cannot load the model {source.label}: {_summary(error)} "
            "Check its name or its files, or choose the model 'default'."
        ) from error


def _load_onnx(source: _HubModel | _FolderModel, progress: bool) -> Embedder:
    from router_svc.embedding.runtime import OnnxEmbedder

    cache = cache_folder()
    try:
        key = hashlib.sha256(source.cache_key().encode()).hexdigest()[:16]
        folder = cache / "models" / f"{Path(source.label).name}-{_FORMAT}-{key}"
        if not folder.is_dir():
            if progress:
                print(f"Preparing {source.label} (needed once)", file=sys.stderr)
            _convert(source.fetch(progress), source.label, folder)
    except OSError as error:
        raise ModelUnavailable(
            f"The model {source.label} cannot be prepared in {cache}: {error}. Check permissions "
            "and free space, or set XDG_CACHE_HOME to a folder that you can write."
        ) from error
    try:
        name = (folder / "name").read_text(encoding="utf-8")
        return OnnxEmbedder(name, folder / "model.onnx", folder / "tokenizer.json")
    except Exception as error:  # tokenizers and onnxruntime raise bare Exceptions
        raise ModelUnavailable(
            f"The cached copy of {source.label} cannot be read: {_summary(error)} "
            f"Delete {folder} and it will be made again."
        ) from error


def _convert(checkpoint: Path, label: str, folder: Path) -> None:
    """Fill `folder` in one rename, so that no process ever sees half a model."""
    from safetensors import SafetensorError

    from router_svc.embedding.graph import assemble

    _require_files(checkpoint)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".converting-") as scratch:
        staged = Path(scratch, "model")
        staged.mkdir()
        try:
            assemble(checkpoint, staged / "model.onnx")
        except (ValueError, SafetensorError) as error:
            raise _NotForOnnx(error) from error
        shutil.copyfile(checkpoint / "tokenizer.json", staged / "tokenizer.json")
        name = f"{Path(label).name}@{_FORMAT}-{_digest(checkpoint)}"
        (staged / "name").write_text(name, encoding="utf-8")
        try:
            staged.rename(folder)
        except OSError:
            if not folder.is_dir():  # otherwise another process finished first
                raise


def _require_files(checkpoint: Path) -> None:
    if missing := [file for file in _FILES if not (checkpoint / file).is_file()]:
        raise _NotForOnnx(f"it has no {', '.join(missing)}")


def _digest(checkpoint: Path) -> str:
    digest = hashlib.sha256()
    for file in _FILES:
        with (checkpoint / file).open("rb") as stream:
            digest.update(hashlib.file_digest(stream, "sha256").digest())
    return digest.hexdigest()[:16]


def _summary(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".") + "."
