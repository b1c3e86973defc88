"""The image files under a folder, listed on disk so that any number of them fit."""

import os
import sqlite3
import warnings
from collections.abc import Iterator
from pathlib import Path

import nntrainer_core as nn

SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp")
_OTHER_SUFFIXES = (".gif", ".webp", ".tif", ".tiff", ".heic", ".heif", ".avif")
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")
_MAX_DEPTH = 32


class ImageList:
    """Paths from `root`, in the order of their bytes, which is the same on every file system.

    With `in_folders`, images that lie in `root` itself are left out.
    """

    def __init__(self, root: Path, *, in_folders: bool) -> None:
        self._root = root
        self._unread: tuple[int, str] = (0, "")
        # With no name, SQLite keeps the tables in a temporary file, and sorts there too.
        self._db = sqlite3.connect("", check_same_thread=False)
        try:
            self._db.executescript(
                "PRAGMA temp_store = FILE; PRAGMA cache_size = -512; CREATE TABLE found (path)"
            )
            paths = (path for path in self._walk(root, ()) if len(path) > 1 or not in_folders)
            rows = ([os.fsencode("/".join(path))] for path in paths)
            self._db.executemany("INSERT INTO found VALUES (?)", rows)
            self._db.execute("CREATE TABLE images AS SELECT path FROM found ORDER BY path")
            self.count: int = self._db.execute("SELECT count(*) FROM images").fetchone()[0]
        except BaseException as error:
            self.close()
            if isinstance(error, sqlite3.Error):
                raise nn.Error(f"cannot list it in a temporary file (TMPDIR): {error}") from None
            raise
        if self._unread[0]:
            warnings.warn(
                f"{root}: passed over {self._unread[0]:,} image(s) that are not JPEG, PNG or BMP, "
                f"such as {self._unread[1]}",
                stacklevel=1,
            )

    def __getitem__(self, index: int) -> str:
        query = self._db.execute("SELECT path FROM images WHERE rowid = ?", [index + 1])
        return os.fsdecode(query.fetchone()[0])

    def close(self) -> None:
        self._db.close()

    def _walk(self, folder: Path, above: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
        """Links to folders are followed only at the top, where they cannot make a loop."""
        if len(above) > _MAX_DEPTH:
            raise nn.Error(f"its folders are nested deeper than the limit of {_MAX_DEPTH}")
        try:
            entries = os.scandir(folder)
        except OSError as error:
            raise nn.Error(f"cannot list {folder}: {error.strerror}") from None
        with entries:
            for entry in entries:
                name = entry.name
                if name.startswith(".") or name in _SYSTEM_FOLDERS:
                    continue
                if entry.is_dir(follow_symlinks=not above):
                    yield from self._walk(folder / name, (*above, name))
                elif name.lower().endswith(SUFFIXES):
                    yield (*above, name)
                elif name.lower().endswith(_OTHER_SUFFIXES):
                    self._unread = (self._unread[0] + 1, "/".join((*above, name)))
