import pytest

from support.embedding import QUICK
from turnfold import embed
from turnfold.stores import MemoryStore


@pytest.fixture
def client():
    with embed.Client(retry=QUICK) as client:
        yield client


@pytest.fixture
def store():
    return MemoryStore()
