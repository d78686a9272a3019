import pytest

from sandgate.undo.merging import merge


@pytest.mark.parametrize(
    ("base", "one", "other", "merged"),
    [
        (b"a\nb\nc\n", b"A\nb\nc\n", b"a\nb\nC\n", b"A\nb\nC\n"),
        (b"a\nb\n", b"a\nb\nc\n", b"a\n", b"a\nc\n"),
        (b"a\r\nb\r\n\xff", b"A\r\nb\r\n\xff", b"a\r\nB\r\n\xff", b"A\r\nB\r\n\xff"),
        (b"a\nb\nc\n", b"A\nb\nc\n", b"A\nb\nC\n", b"A\nb\nC\n"),
        (b"a\nb\n", b"x\nb\n", b"y\nb\n", None),
        (b"a\nb\n", b"a\nx\nb\n", b"a\nx\nB\n", None),
        (b"a\n", b"a\nx\n", b"a\ny\n", None),
        (b"a\nb\nc\n", b"a\nb\nmine\nc\n", b"a\n", None),
        (b"a\nb\n", b"a\nb\nc\n", b"a\nB", None),
        (b"a\n\0\nc\n", b"A\n\0\nc\n", b"a\n\0\nC\n", None),
    ],
)
def test_changes_merge_unless_they_meet(base, one, other, merged):
    assert merge(base, one, other) == merge(base, other, one) == merged
