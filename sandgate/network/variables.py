"""Points a command's tools at the proxy, over whatever the caller's environment and settings files say."""

from sandgate.network.tables import SocketAddress

PROXY = SocketAddress("127.0.0.1", 61128)
"""Above the ports that the kernel hands out, and the same in every sandbox, since build tools remember it."""
READ_ONLY_PROXY = SocketAddress(PROXY.address, 61129)
"""For read-only commands. It leads to no server of this machine, which could write for them."""

_URL = f"http://{PROXY.address}:{PROXY.port}"
_BYPASS_NAMES = ("no_proxy", "NO_PROXY", "npm_config_noproxy")
_DIRECT = "localhost,127.0.0.1,::1,0.0.0.0"
# ALL_PROXY is not a socks5:// URL, at which httpx and others fail unless an extra package is installed.
_PROXY_NAMES = (
    "http_proxy", "https_proxy", "all_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "PIP_PROXY",
    "npm_config_proxy", "npm_config_https_proxy", "YARN_HTTPS_PROXY", "CARGO_HTTP_PROXY",
)  # fmt: skip
_SET = dict.fromkeys(_PROXY_NAMES, _URL) | dict.fromkeys(_BYPASS_NAMES, _DIRECT) | {"NODE_USE_ENV_PROXY": "1"}
_REPLACED = {name.lower() for name in _SET} | {"ftp_proxy", "grpc_proxy", "yarn_proxy", "yarn_http_proxy"}
# JAVA_TOOL_OPTIONS would reach every JVM, but makes each print a line. The others go by the name server.
JVM_NAMES = ("MAVEN_OPTS", "GRADLE_OPTS")
_JVM = (
    " ".join(f"-D{one}.proxyHost={PROXY.address} -D{one}.proxyPort={PROXY.port}" for one in ("http", "https"))
    + " -Daether.connector.http.useSystemProperties=true"
)


def point_at_proxy(env: dict[str, str]) -> None:
    for name in [name for name in env if name.lower() in _REPLACED]:
        del env[name]
    env.update(_SET)
    for name in JVM_NAMES:
        env[name] = f"{env.get(name, '')} {_JVM}".lstrip()


def bypass(env: dict[str, str], address: str) -> None:
    env.update({name: f"{env.get(name, '')},{address}".lstrip(",") for name in _BYPASS_NAMES})


def point_at_read_only_proxy(env: dict[str, str]) -> None:
    env.update(dict.fromkeys(_PROXY_NAMES, f"http://{READ_ONLY_PROXY.address}:{READ_ONLY_PROXY.port}"))
