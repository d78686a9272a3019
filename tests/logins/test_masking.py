import gzip
import itertools
import random

import pytest

from sandgate.logins.masking import Mask


@pytest.mark.parametrize("spare", [0, 4])
def test_no_cut_lets_a_secret_through_or_changes_the_length(spare):
    chance = random.Random(1)
    for _ in range(3000):
        secrets = [bytes(chance.choices(b"abc", k=chance.randint(6, 10))) for _ in range(2)]
        data = b"".join(chance.choice([*secrets, secrets[0][:5], b"a", b"bc", b"-"]) for _ in range(8))
        cuts = [0, *sorted(chance.choices(range(len(data)), k=chance.randint(0, 30))), len(data)]
        mask = Mask(secrets)
        pieces = [mask.feed(data[start:end], spare=spare) for start, end in itertools.pairwise(cuts)]
        passed = b"".join(pieces) + mask.finish()
        assert not any(secret in passed for secret in secrets)
        assert all(new in (old, ord("*")) for old, new in zip(data, passed, strict=True))
        assert passed == data or any(secret in data for secret in secrets)


@pytest.mark.parametrize("size", [1, 7, 1 << 20])
def test_compressed_data_passes_unchanged_unless_it_holds_a_secret(size):
    def screened(*members):
        data = b"".join(map(gzip.compress, members))
        pieces = [data[at : at + size] for at in range(0, len(data), size)]
        return list(Mask([b"secret"]).screen_compressed(pieces)) == pieces

    assert screened(bytes(1 << 20), b"secre")
    for members in ([bytes((1 << 18) - 3) + b"secret"], [b"a sec", b"ret"]):
        with pytest.raises(ConnectionError):
            screened(*members)


def test_only_a_possible_start_of_a_secret_waits():
    mask = Mask([b"secret"])
    assert [mask.feed(piece) for piece in (b"plain\n", b"a sec", b"ond")] == [b"plain\n", b"a ", b"second"]
