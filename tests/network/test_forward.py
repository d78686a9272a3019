import h11

from sandgate.network import forward


def test_what_connection_names_stays_behind_but_for_framing_and_an_upgrade():
    kept = [(b"Host", b"a"), (b"Content-Length", b"1"), (b"Upgrade", b"websocket"), (b"X-Far", b"1")]
    named = [(b"Connection", b"X-NEAR , content-length"), (b"connection", b"Upgrade,te")]
    headers = [*named, (b"x-Near", b"1"), (b"TE", b"trailers"), *kept]
    assert forward.passed(h11.Request(method="POST", target="/", headers=headers), set()) == kept
    assert forward.passed(h11.Response(status_code=200, headers=headers), set()) == kept
