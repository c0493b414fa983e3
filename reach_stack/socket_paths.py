"""Unix sockets in a folder whose path may be too long for them."""

import hashlib
import os
import re
import stat
from pathlib import Path

# macOS allows 103 bytes and Linux 107. Other characters would need escaping in a gRPC target.
_PLAIN_SOCKET_PATH = re.compile(r"[A-Za-z0-9_./:-]{1,103}")


def shortcut_for(folder: Path, socket_name: str) -> Path | None:
    """Where to put a short, stable link to `folder`, if the socket's own path does not fit."""
    if _PLAIN_SOCKET_PATH.fullmatch(str(folder / socket_name)):
        return None
    digest = hashlib.sha256(os.fsencode(folder)).hexdigest()[:24]
    return Path(f"/tmp/agent-reach-{os.getuid()}", digest)  # TMPDIR may be long too


def make_shortcut(shortcut: Path, folder: Path) -> None:
    shortcut.parent.mkdir(mode=0o700, exist_ok=True)
    make_private(shortcut.parent)
    shortcut.unlink(missing_ok=True)
    shortcut.symlink_to(folder)


def make_private(folder: Path) -> None:
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid():
        raise PermissionError(f"{folder} is not a folder that this user owns")
    folder.chmod(0o700)
