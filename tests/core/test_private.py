import os

import pytest

from evenscore.core.atomic import private_folder, private_opener


@pytest.mark.parametrize(
    ("umask", "parent", "modes"),
    [
        (0o022, 0o777, (0o750, 0o750, 0o640)),
        (0o000, 0o777, (0o770, 0o770, 0o660)),
        (0o077, 0o777, (0o700, 0o700, 0o600)),
        (0o077, 0o2775, (0o770, 0o770, 0o660)),
        (0o077, 0o2750, (0o750, 0o750, 0o640)),
    ],
)
def test_others_get_nothing_and_a_group_shares_what_is_in_its_folder(umask, parent, modes, tmp_path):
    tmp_path.chmod(parent)
    before = os.umask(umask)
    try:
        file = private_folder(tmp_path / "outer" / "inner") / "file"
        open(file, "ab", opener=private_opener).close()
    finally:
        os.umask(before)
    assert tuple(path.stat().st_mode & 0o777 for path in (file.parents[1], file.parent, file)) == modes
    assert tmp_path.stat().st_mode & 0o7777 == parent
