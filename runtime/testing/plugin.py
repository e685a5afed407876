"""The pytest plugin. Every project loads it, so it imports turnfold only when a fixture is used."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from turnfold.testing.provider import SimulatedProvider
    from turnfold.testing.recorder import Recorder


def pytest_addoption(parser: pytest.Parser) -> None:
    """Adds the `--turnfold-record` option."""
    parser.getgroup("turnfold").addoption(
        "--turnfold-record",
        choices=("none", "missing", "all"),
        default="none",
        help="which tests that use recorded_session or recorded_run reach their provider",
    )


@pytest.fixture
def simulated_provider() -> Iterator[Callable[..., "SimulatedProvider"]]:
    """Gives a function that starts a `SimulatedProvider`, which serves until the test ends."""
    from turnfold.testing.provider import SimulatedProvider

    with ExitStack() as serving:

        def serve(*arguments: Any, **options: Any) -> SimulatedProvider:
            return serving.enter_context(SimulatedProvider(*arguments, **options))

        yield serve


@pytest.fixture
def recorded_run(recorded_session: "Recorder") -> Callable[..., Any]:
    """Gives an `embed.run` that replays this test's recording. `--turnfold-record` makes one."""
    return recorded_session.run


@pytest.fixture
def recorded_session(request: pytest.FixtureRequest) -> Iterator["Recorder"]:
    """Gives an `open_session` that replays this test's recording. `--turnfold-record` makes one."""
    from turnfold.stores.names import key_of
    from turnfold.testing.recorder import Recorder

    test = request.node.nodeid.partition("::")[2].replace("::", ".")
    folder = request.path.parent / "recordings" / request.path.stem / key_of(test)
    mode = request.config.getoption("--turnfold-record")
    recorder = Recorder(folder, record=mode == "all" or (mode == "missing" and not folder.exists()))
    failures = request.session.testsfailed
    yield recorder
    if request.session.testsfailed == failures:
        recorder.finish()
