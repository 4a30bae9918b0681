"""Keeps programs and object files between processes. Whatever goes wrong with the disk, the only effect is a miss."""

import hashlib
import os
import stat
import sys
import zipimport
from contextlib import suppress
from pathlib import Path

import numpy as np

from fuse import codegen, fusion, ir

CACHE_BYTES = 256 << 20
_SHARDS = 256
"""Files are spread by the first byte of their key. Each folder is bounded by itself, so a write lists few files."""


def _own_code() -> bytes:
    folders = [Path(package.__path__[0]) for package in (ir, fusion, codegen)] + [Path(__file__).parent]
    files = [Path(__file__).parent.with_name(name) for name in ("pipeline.py", "internals.py")]
    files += [path for folder in folders for path in sorted(folder.rglob("*.py"))]
    if isinstance(__spec__.loader, zipimport.zipimporter):
        files = [Path(__spec__.loader.archive)]
    try:
        return b"".join(map(Path.read_bytes, files))
    except OSError:
        return os.urandom(32)  # A frozen program has no sources, and so cannot trust what another process compiled.


OWN_CODE = hashlib.sha256(f"{sys.version} {np.__version__}".encode() + _own_code()).digest()
"""Tells this compiler from any other. It is read now: by the first call an upgrade may have replaced the files."""


def cache_directory() -> Path:
    if chosen := os.environ.get("FUSE_CACHE_DIR"):
        return Path(chosen)
    import platformdirs

    # For a user with no home, one version of platformdirs raises and another leaves the "~" in the path.
    with suppress(RuntimeError, KeyError):
        if (directory := Path(platformdirs.user_cache_dir("fuse-jit"))).is_absolute():
            return directory
    raise FileNotFoundError("the user has no cache directory")


def _path(key: bytes) -> Path:
    return cache_directory() / "objects" / key[:1].hex() / key[1:].hex()


def _checksum(key: bytes, contents: bytes) -> bytes:
    # With the key in it, a sound file under the wrong name is refused too.
    return hashlib.sha256(key + contents).digest()


def read(key: bytes) -> bytes | None:
    try:
        path = _path(key)
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            # The contents will be run, so nobody else may have been able to write them.
            if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
                return None
            checksum, contents = file.read(hashlib.sha256().digest_size), file.read()
    except OSError:
        return None
    if checksum != _checksum(key, contents):
        return None
    with suppress(OSError):
        os.utime(path)
    return contents


def write(key: bytes, contents: bytes) -> None:
    with suppress(OSError):
        path = _path(key)
        draft = path.with_suffix(f".{os.urandom(8).hex()}")
        path.parent.parent.mkdir(0o700, parents=True, exist_ok=True)
        path.parent.mkdir(0o700, exist_ok=True)
        try:
            draft.touch(0o600, exist_ok=False)
            draft.write_bytes(_checksum(key, contents) + contents)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        _evict(path.parent)


def _evict(shard: Path) -> None:
    """Remove the least recently used files, drafts of dead processes among them, until the rest fit."""
    room = CACHE_BYTES // _SHARDS
    with os.scandir(shard) as files:
        for file in sorted(files, key=lambda file: -file.stat().st_mtime_ns):
            if file.stat().st_size > room:
                os.unlink(file)
            else:
                room -= file.stat().st_size
