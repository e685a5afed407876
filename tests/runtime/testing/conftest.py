from contextlib import ExitStack, asynccontextmanager

import pytest

from support.client import Client, post
from turnfold.testing import SimulatedProvider
from turnfold.transports import transport_for
from turnfold.transports.endpoint import Endpoint


class Rig:
    """A provider, reached in memory or over a socket."""

    def __init__(self, provider, in_memory):
        self.provider = provider
        self._in_memory = in_memory

    @asynccontextmanager
    async def socket(self):
        if self._in_memory:
            transport = self.provider.transport()
        else:
            transport = transport_for(Endpoint(self.provider.url, proxy=False))
        async with transport.connect() as link:
            yield Client(link)

    async def post(self, dialect, body):
        if self._in_memory:
            transport = self.provider.transport(dialect, "http")
        else:
            transport = transport_for(Endpoint(self.provider.url_for(dialect), proxy=False))
        try:
            return await post(transport, body)
        finally:
            await transport.aclose()


@pytest.fixture(params=["memory", "socket"])
def rig_for(request):
    """Makes providers. A test that uses it shows that both carriers behave alike."""
    with ExitStack() as stack:

        def make(*script, **options):
            provider = SimulatedProvider(*script, **options)
            if request.param == "socket":
                stack.enter_context(provider)
            return Rig(provider, request.param == "memory")

        yield make
