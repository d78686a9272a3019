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
IN_HOME = (
    ".netrc", ".git-credentials", ".npmrc", ".pypirc", ".pgpass", ".vault-token", ".config/git/credentials",
    ".cargo/credentials.toml", ".gem/credentials", ".m2/settings.xml", ".gradle/gradle.properties",
    ".terraform.d/credentials.tfrc.json", ".cache/huggingface/token", ".config/rclone", ".config/glab-cli",
    ".config/hub", ".config/op", ".config/sops", ".config/doctl", ".config/github-copilot", ".oci",
    ".mozilla", ".config/google-chrome", ".config/chromium", "Library/Keychains",
    ".bash_history", ".zsh_history",
    ".claude.json", ".claude/.credentials.json", ".claude/shell-snapshots", ".codebuddy/shell-snapshots",
    ".codex/auth.json", ".gemini/oauth_creds.json", ".gemini/.env", ".copilot/config.json",
    ".local/share/opencode/auth.json",
)  # fmt: skip
"""Where tools keep logins, besides `locate.CREDENTIAL_FOLDERS`."""


def is_secret(path: str) -> bool:
    return any(_SECRET.fullmatch(name) for name in path.split("/") if name)
