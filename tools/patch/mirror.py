"""A copy of a program's folders in which some files are patched, so that a patch is tried without touching the original.

Only the folders on the way to a patched file or a script are copied, and of those only the Python files. All else is a
link. Scripts must be real copies, since Python follows a link to a script when it looks for the modules beside it.
"""

from __future__ import annotations

import os
import shutil
from pathlib import Path


class Mirror:
    def __init__(self, home: Path, folder: Path, command: list[str], patched: dict[Path, bytes]) -> None:
        """Builds it in the empty folder `home`, for a command that runs in `folder`."""
        self._home, self._patched = home, patched
        scripts = {
            word: path
            for word in command
            if word.endswith(".py") and (path := Path(os.path.abspath(folder / word))).is_file()
        }
        inner = {folder, *(path.parent for path in [*patched, *scripts.values()])}
        self._root = Path(os.path.commonpath(list(inner)))
        self._copy(self._root, inner | {parent for path in inner for parent in path.parents})
        for path, content in patched.items():
            self.of(path).unlink()
            self.of(path).write_bytes(content)
            shutil.copymode(path, self.of(path))
        self.folder = self.of(folder)
        self.command = [
            str(self.of(scripts[word])) if word in scripts and os.path.isabs(word) else word for word in command
        ]

    def _copy(self, folder: Path, copied: set[Path]) -> None:
        self.of(folder).mkdir(exist_ok=True)
        for path in folder.iterdir():
            if path in copied:
                self._copy(path, copied)
            elif path.suffix == ".py" and path.is_file():
                shutil.copy(path, self.of(path))
            elif path.name != "__pycache__":
                self.of(path).symlink_to(path)

    def of(self, path: Path) -> Path:
        return self._home / path.relative_to(self._root)

    def original(self, path: Path) -> Path:
        return self._root / path.relative_to(self._home) if path.is_relative_to(self._home) else path

    def python_path(self) -> str:
        """It puts the patched packages before the same ones as pip or PYTHONPATH would find them."""
        tops = []
        for path in self._patched:
            top = next(parent for parent in path.parents if not (parent / "__init__.py").exists())
            if top.is_relative_to(self._root):
                tops.append(str(self.of(top)))
        return os.pathsep.join(dict.fromkeys([*tops, *filter(None, [os.environ.get("PYTHONPATH")])]))
