"""Which event loops a test runs under. A module that imports the fixture runs under all three."""

import pytest

asyncio_only = pytest.mark.parametrize("anyio_backend", ["asyncio"])


@pytest.fixture(params=["asyncio", "uvloop", "trio"])
def anyio_backend(request):
    return ("asyncio", {"use_uvloop": True}) if request.param == "uvloop" else request.param
