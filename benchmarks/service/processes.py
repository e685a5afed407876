"""The databases and child processes that the soak and the measurements use."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).parent.parent.parent


@contextmanager
def database(kind: str) -> Iterator[tuple[str, Path]]:
    """Gives the location of a new "sqlite" or "postgres" database, and its folder."""
    with TemporaryDirectory(dir="/tmp") as name:
        folder = Path(name)
        if kind == "sqlite":
            yield str(folder / "sessions.db"), folder
            return
        try:
            yield postgres("start", folder), folder
        finally:
            postgres("stop", folder)


def postgres(command: str, folder: Path) -> str:
    """Starts, restarts or stops the server in `folder`."""
    return subprocess.check_output([ROOT / ".ci/postgres", command, folder], text=True).strip()


class Child:
    """A module that runs until its input closes. It is ready once it has printed `line`."""

    def __init__(self, module: str, *arguments: object) -> None:
        command = [sys.executable, "-m", f"benchmarks.{module}", *map(str, arguments)]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, cwd=ROOT, stdin=pipe, stdout=pipe, text=True)
        assert self.process.stdout
        self.line = self.process.stdout.readline().strip()

    def __enter__(self) -> "Child":
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def kill(self) -> None:
        """Ends it as `kill -9` does."""
        self.process.kill()
        self.process.communicate()

    def close(self) -> None:
        """Has it shut down in order."""
        self.process.communicate()
