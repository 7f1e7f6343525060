"""Finding a detector's weights: in a local folder, in object storage, in the hub's cache, or else on the hub."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from uncap.models.core.errors import InputError


def cache_folder() -> Path:
    """Where uncap keeps working files that belong to no run."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "uncap"


def remembered(key: str, make: Callable[[], dict[str, Tensor]]) -> dict[str, Tensor]:
    """Tensors that take seconds to make, kept in the cache folder."""
    path = cache_folder() / f"{key}.safetensors"
    with suppress(OSError, SafetensorError):
        return load_file(path)
    tensors, partial = make(), path.with_suffix(f".{os.getpid()}")
    with suppress(OSError, SafetensorError):  # A read-only home only costs time.
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            save_file(tensors, partial)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    return tensors


def cached(name: str, files: tuple[str, ...], revision: str | None = None) -> Path | None:
    """The folder of a hub model that has been downloaded whole. Opens no connection."""
    from huggingface_hub import try_to_load_from_cache

    paths = [try_to_load_from_cache(name, file, revision=revision) for file in files]
    return Path(str(paths[0])).parent if all(isinstance(path, str) for path in paths) else None


def pin(weights: str) -> str:
    """A hub name as it is, and a folder or file as a path that means the same in a worker."""
    folder = Path(weights).expanduser()
    return str(folder.resolve()) if folder.exists() else weights


def fetch(
    weights: str, files: tuple[str, ...], revision: str | None = None, model_type: str | None = None
) -> tuple[Path, str | None]:
    """The folder that holds the files, and the hub revision, which a local folder does not have."""
    folder = Path(weights).expanduser()
    if folder.is_dir():
        folder, revision = folder.resolve(), None
    elif in_bucket(weights):
        folder, revision = from_bucket(weights, files), None
    else:
        folder = _from_hub(weights, files, revision)
        revision = folder.name
    if missing := [file for file in files if not (folder / file).is_file()]:
        raise InputError(f"{weights} lacks {', '.join(missing)}. Name a whole copy of the model's files.")
    if model_type and (held := json.loads((folder / "config.json").read_text()).get("model_type")) != model_type:
        raise InputError(f"{weights} holds a {held} model, not {model_type}. Choose --detector to match.")
    return folder, revision


def in_bucket(weights: str) -> bool:
    return weights.startswith(("s3://", "gs://", "gcs://"))


def from_bucket(uri: str, files: tuple[str, ...]) -> Path:
    """A folder of the cache with those of the files that the bucket's folder has. A machine copies each once."""
    from filelock import FileLock
    from pyarrow import ArrowException, fs

    if re.match(r"\w+://[^/]*:[^/]*@", uri):
        raise InputError("the weights' URI holds a key, and every store would record it. Put that in the environment.")
    try:
        storage, path = fs.FileSystem.from_uri(uri)
        held = {info.base_name: info for info in storage.get_file_info(fs.FileSelector(path.rstrip("/")))}
        state = sorted((name, info.size, info.mtime_ns) for name, info in held.items())
        folder = cache_folder() / "weights" / hashlib.sha256(repr((path.rstrip("/"), state)).encode()).hexdigest()[:16]
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock"):
            for name in files:
                if name in held and not (folder / name).exists():
                    fs.copy_files(held[name].path, str(folder / ".part"), storage, chunk_size=1 << 26)
                    (folder / ".part").replace(folder / name)
    except (OSError, ArrowException) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"the weights {uri} could not be copied ({cause}). Check the path and the keys.") from None
    return folder


def _from_hub(name: str, files: tuple[str, ...], revision: str | None) -> Path:
    import huggingface_hub  # It imports its client only when that is used.

    try:
        return cached(name, files, revision) or Path(
            huggingface_hub.snapshot_download(name, revision=revision, allow_patterns=list(files))
        )
    except Exception as error:  # The hub client raises its HTTP library's errors as well as its own.
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise InputError(
            f"the weights {name} are not a folder here and could not be downloaded ({cause}). "
            "Check the name and the connection, or name a local copy of the weights."
        ) from error


def checksum(path: Path) -> str:
    """Hashes a safetensors file's header and the start of every tensor: milliseconds, and any training shows."""
    try:
        with path.open("rb") as file:
            header = file.read(min(int.from_bytes(file.read(8), "little"), 1 << 26))
            tensors = json.loads(header)
            tensors.pop("__metadata__", None)
            total = hashlib.sha256()
            for name, tensor in sorted(tensors.items()):
                start, end = tensor["data_offsets"]
                file.seek(8 + len(header) + start)
                total.update(f"{name}{tensor['shape']}".encode() + file.read(min(end - start, 4096)))
    except (ValueError, KeyError) as error:
        raise InputError(f"{path} is not a whole safetensors file. Download it again.") from error
    return total.hexdigest()[:16]


@contextmanager
def quiet_loading() -> Iterator[None]:
    """Keeps transformers' progress bars and load reports off the terminal."""
    from transformers.utils import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
