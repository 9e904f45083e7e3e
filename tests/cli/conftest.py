import json
import shlex
from typing import NamedTuple

import pytest

from leastwise.cli import main


def _not_json(word):
    raise AssertionError(f"{word} is not strict JSON")


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out, parse_constant=_not_json)


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs a command line in this process, in a scratch folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "100")

    def run(line):
        return Outcome(main(shlex.split(line)), *capsys.readouterr())

    return run
