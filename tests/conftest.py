import json
import os
import shlex

import pytest
from click.testing import CliRunner

from mrfcli.cli.main import cli

# Compile the kernels with bounds checks. Set the variable to 0 to test the code that users run.
os.environ.setdefault("NUMBA_BOUNDSCHECK", "1")


class Shell:
    """Runs mrfcli command lines in this process, and asserts their exit status."""

    def __call__(self, line, status=0):
        result = CliRunner().invoke(cli, shlex.split(line), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    def run_json(self, line, status=0):
        return json.loads(self(f"{line} --json", status).stdout)

    def run_expecting_error(self, line, status=2):
        """Return the error message, which must be a single line."""
        (message,) = self(f"{line} --quiet", status).stderr.splitlines()
        return message


@pytest.fixture
def shell(tmp_path, monkeypatch):
    """Return a Shell, and change to an empty working directory."""
    monkeypatch.chdir(tmp_path)
    return Shell()
