"""Which files, by their names, usually hold secrets."""

import re

_SECRET = re.compile(
    r"(?!.*\.(?:example|sample|template|dist|pub)$)(?:"
    r"\.env(?:rc|[._-].*)?|\.dev\.vars|[._]netrc|\.(?:npmrc|yarnrc\.yml|pypirc|pgpass|my\.cnf|htpasswd|s3cfg)|"
    r"\.git-credentials|\.vault-token|\.(?:ssh|aws|gnupg|kube|azure|secrets?)|kubeconfig|auth\.json|"
    r"id_(?:rsa|dsa|ecdsa|ed25519).*|\.?credentials(?:\.(?:json|toml|ya?ml|ini|csv))?|"
    r"secrets?\.(?:json|toml|ya?ml|ini|txt|properties)|(?:service[-_]account|client_secret).*\.json|"
    r".*\.(?:env|pem|key|p8|p12|pfx|ppk|jks|keystore|kdbx|kubeconfig|tfvars|tfstate(?:\.backup)?))",
    re.IGNORECASE | re.DOTALL,
)


def is_secret(path: str) -> bool:
    return any(_SECRET.fullmatch(name) for name in path.split("/") if name)
