"""Data that lives outside the repository."""

import os
from pathlib import Path

import pytest

_FOLDER = os.environ.get("TURNFOLD_RECORDINGS")
_SKIP = pytest.mark.skip(reason="set TURNFOLD_RECORDINGS to a folder of recorded provider traffic")


def recordings(pattern):
    """The recordings that match, as values for `parametrize`; one skip without the folder."""
    if not _FOLDER:
        return [pytest.param(None, marks=_SKIP)]
    paths = sorted(Path(_FOLDER).glob(pattern))
    assert paths, f"no recording matches {pattern} in {_FOLDER}"
    return [pytest.param(path, id=f"{path.parent.name}/{path.name}") for path in paths]
