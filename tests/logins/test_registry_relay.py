from sandgate.logins.registry_relay import Links
from sandgate.logins.service import Origin

TEXT = rb"https://r.invalid/a HTTPS://R.invalid:443/b https:\/\/r.invalid\/c "
OTHERS = b"https://r.invalid.other/d https://r.invalid:444/e http://r.invalid/f"


def test_only_links_to_the_registry_are_rewritten_wherever_the_stream_is_cut():
    links = Links(Origin.of("https://r.invalid"), ("127.0.0.9", 7))
    text = (TEXT + OTHERS) * 3
    wanted = (rb"http://127.0.0.9:7/a http://127.0.0.9:7/b http://127.0.0.9:7\/c " + OTHERS) * 3
    for size in range(1, len(text)):
        pieces = [text[at : at + size] for at in range(0, len(text), size)]
        assert b"".join(links.streamed(pieces)) == wanted
