"""Every part of a folder or glob is read once, or an error names it."""

import os
from pathlib import Path

import polars as pl
import pytest

import leastwise as lw

posix = pytest.mark.skipif(os.name != "posix", reason="needs links and permissions")


@pytest.fixture(params=["csv", "parquet"])
def parts(request, tmp_path):
    def save(*names):
        for number, name in enumerate(names):
            (path := tmp_path / name.replace("EXT", request.param)).parent.mkdir(parents=True, exist_ok=True)
            getattr(pl.DataFrame({"part": [number], "x": [1.5]}), f"write_{request.param}")(path)

    return save


def found(path):
    return sorted(lw.read(path).collect(["part"])["part"])


def test_parts_with_no_suffix(parts, tmp_path):
    parts("part-0.EXT", "000000_0", "sub/part-00001", "part-2.c000")
    for name in ("README", "LICENSE", "notes.txt", "part-0.json", "_SUCCESS", ".part-0.crc"):
        (tmp_path / name).write_text("About the data")
    assert found(tmp_path) == [0, 1, 2, 3]


@pytest.mark.parametrize("pattern", ["", "*", "**", "**/*", "**/part-*", "*/../*"])
def test_uncommitted_copies_are_hidden_from_every_pattern(parts, tmp_path, pattern):
    parts("part-0.EXT", "_temporary/0/part-0.EXT", ".staging/part-0.EXT")
    (tmp_path / "empty").mkdir()
    assert found(f"{tmp_path}/{pattern}") == [0]
    assert found(f"{tmp_path}/_temporary/*/*") == [1]


@posix
@pytest.mark.parametrize("pattern", ["", "*", "**/*"])
def test_links_are_followed_once(parts, tmp_path, pattern):
    parts("data/a.EXT", "elsewhere/b.EXT")
    (first,) = (tmp_path / "data").iterdir()
    first.with_stem("latest").symlink_to(first)
    (tmp_path / "data/more").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "data/loop").symlink_to(tmp_path / "data")
    assert found(f"{tmp_path}/data/{pattern}") == found([tmp_path / "data", first]) == [0, 1]


@posix
@pytest.mark.parametrize("pattern", ["", "*", "**/*"])
@pytest.mark.parametrize("name", ["lost.csv", "lost", "year=2"])
def test_a_broken_link_is_named(parts, tmp_path, pattern, name):
    parts("a.EXT")
    (tmp_path / name).symlink_to("moved")
    with pytest.raises(lw.LeastwiseError, match=name):
        found(f"{tmp_path}/{pattern}")


@pytest.mark.parametrize("pattern", ["", "*/*", "**/0.*"])
def test_a_folder_that_cannot_be_listed_is_named(parts, tmp_path, monkeypatch, pattern):
    parts("year=1/0.EXT", "year=2/0.EXT")
    listing = Path.iterdir

    # Permissions do not bind root, who runs the tests in a container.
    def guarded(folder):
        if folder.name == "year=2":
            raise PermissionError(13, "Permission denied")
        return listing(folder)

    monkeypatch.setattr(Path, "iterdir", guarded)
    with pytest.raises(lw.LeastwiseError, match=r"year=2.*Permission denied"):
        found(f"{tmp_path}/{pattern}")
