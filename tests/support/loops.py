"""Import this fixture to run a module's tests under each event loop."""

import pytest


@pytest.fixture(params=["asyncio", "uvloop", "trio"])
def anyio_backend(request):
    return ("asyncio", {"use_uvloop": True}) if request.param == "uvloop" else request.param
