"""Where people keep credentials, and how to take them out of files that commands must read."""

import re

IN_HOME = (
    *(".ssh", ".gnupg", ".password-store", ".local/share/keyrings", "Library/Keychains"),
    *(".netrc", ".git-credentials", ".config/git/credentials", ".git-credential-cache"),
    *(".cache/git/credential", ".gcm", ".config/gh", ".config/hub", ".config/glab-cli"),
    *(".config/tea", ".config/github-copilot", ".local/share/forgejo-cli"),
    *(".aws", ".azure", ".config/gcloud", ".boto", ".s3cfg", ".oci", ".config/doctl", ".fly"),
    *(".kube", ".docker/config.json", ".config/containers/auth.json", ".config/rclone"),
    *(".terraform.d/credentials.tfrc.json", ".terraformrc", ".vault-token", ".config/op"),
    *(".local/share/gem/credentials", ".mamba/auth", ".conda/aau_token", ".dotnet/corefx"),
    *(".pypirc", ".cargo/credentials", ".cargo/credentials.toml", ".gem/credentials"),
    *(".local/share/uv/credentials", ".config/pypoetry/auth.toml", ".cache/huggingface/token"),
    *(".pgpass", ".my.cnf", ".claude", ".claude.json", ".config/anthropic", ".qwen", ".codex"),
    *(".gemini", ".config/sayso", ".local/share/sayso", "Library/Application Support/sayso"),
    *(".mozilla", ".config/chromium", ".config/google-chrome", ".config/BraveSoftware"),
    *(".bash_history", ".zsh_history", ".python_history", ".psql_history"),
)
ON_SYSTEM = ("/etc/shadow", "/etc/gshadow", "/etc/ssl/private")
PATH_VARIABLES = (
    *("SSH_AUTH_SOCK", "GNUPGHOME", "GH_CONFIG_DIR", "NETRC", "KUBECONFIG", "CLOUDSDK_CONFIG"),
    *("AWS_SHARED_CREDENTIALS_FILE", "GOOGLE_APPLICATION_CREDENTIALS", "AZURE_CONFIG_DIR"),
)
# These also hold settings such as a mirror's address, so commands get a scrubbed copy.
SETTINGS_WITH_TOKENS = (
    *(".npmrc", ".yarnrc", ".yarnrc.yml", ".config/pnpm/rc", ".config/go/env", ".gemrc"),
    *(".config/pip/pip.conf", ".pip/pip.conf", ".config/uv/uv.toml", ".condarc", ".mambarc"),
    *(".config/pypoetry/config.toml", ".config/conda/.condarc", ".conda/.condarc"),
    ".m2/settings.xml",
)

URL_CREDENTIALS = r"(?<=://)[^/\s]*:[^/\s]*@|(?:(?<=http://)|(?<=https://))[^/\s]*@"
_LOGIN = re.compile(URL_CREDENTIALS.encode())
_SECRET_SETTING = re.compile(
    rb"^[ \t]*[^\s=#;\[]*?(?:token|password|secret|_auth|AuthIdent|extraheader|helper)"
    rb"[ \t]*[=:](?:\\\r?\n|[^\n])*\n?",
    re.I | re.M,
)
_SECRET_ELEMENT = re.compile(rb"<(password|passphrase|httpHeaders)>.*?</\1>", re.S)  # Maven's
_CHANNEL_TOKEN = re.compile(rb"/t/[\w-]{16,}(?=/)")  # conda's


def scrubbed(settings: bytes) -> bytes:
    """A settings file's content without its logins and tokens."""
    for secret in (_LOGIN, _SECRET_SETTING, _SECRET_ELEMENT, _CHANNEL_TOKEN):
        settings = secret.sub(b"", settings)
    return settings
