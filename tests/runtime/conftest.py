import pytest
from click.testing import CliRunner

from turnfold.cli import main


@pytest.fixture
def turnfold(tmp_path, monkeypatch):
    """Runs a command in an empty folder, and checks its exit status."""
    monkeypatch.chdir(tmp_path)

    def invoke(*arguments, status=0, input=None):
        arguments = list(map(str, arguments))
        result = CliRunner().invoke(main, arguments, input=input, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return invoke
