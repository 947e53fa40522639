import os

import pytest

from bregma._support.atomic import replacing

posix = pytest.mark.skipif(os.name != "posix", reason="needs links and permission bits")


def test_the_target_changes_only_at_the_end(tmp_path):
    target = tmp_path / "out.csv"
    target.write_text("old")
    with replacing(target) as temporary:
        temporary.write_text("new")
        assert (temporary.parent, temporary.suffix) == (tmp_path.resolve(), ".csv")
        assert target.read_text() == "old"
    assert target.read_text() == "new"
    assert list(tmp_path.iterdir()) == [target]


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(tmp_path):
    target = tmp_path / "out.csv"
    target.write_text("old")

    def write():
        with replacing(target) as temporary:
            temporary.write_text("half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write()
    assert target.read_text() == "old"
    assert list(tmp_path.iterdir()) == [target]


@posix
def test_links_and_permissions_survive(tmp_path):
    target, link = tmp_path / "private", tmp_path / "link"
    target.touch(0o600)
    link.symlink_to(target)
    with replacing(link) as temporary:
        assert temporary.stat().st_mode & 0o777 == 0o600
        temporary.write_text("new")
    assert link.is_symlink()
    assert (target.read_text(), target.stat().st_mode & 0o777) == ("new", 0o600)


def test_bad_targets_are_refused_by_their_own_name(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"out\.csv"), replacing(tmp_path / "no/out.csv"):
        pytest.fail("entered")
    with pytest.raises(ValueError, match="folder"), replacing(tmp_path):
        pytest.fail("entered")
