import pytest

from support.postgres import fresh_schema


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


@pytest.fixture(params=["sqlite", "postgres"])
def place(request, tmp_path):
    """The location of an empty database."""
    if request.param == "sqlite":
        yield str(tmp_path / "sessions.db")
    else:
        with fresh_schema() as url:
            yield url
