"""Recognises the files that hold credentials, such as `.env` and private keys, by their names."""

import posixpath
import re
from fnmatch import translate

from sayso.domain.modes import Mode
from sayso.policy.footprint import Target
from sayso.policy.rules import RuleKind
from sayso.policy.ruleset import Rules


def _any_of(*globs: str) -> re.Pattern[str]:
    return re.compile("|".join(map(translate, globs)), re.IGNORECASE)


_SECRET = _any_of(
    *(".env", ".env.*", ".env-*", ".env_*", ".env~", "*.env", ".envrc", ".dev.vars", ".secrets"),
    *("id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*", "*.key", "*.pem", "*.p8", "*.ppk"),
    *("*.p12", "*.pfx", "*.jks", "*.keystore", "*.kdbx", "*.tfstate", "*.tfstate.backup"),
    *(".netrc", "_netrc", ".pgpass", ".my.cnf", ".pypirc", ".git-credentials", ".htpasswd"),
    *(".s3cfg", ".boto", ".dockercfg", ".vault-token", "kubeconfig", "*.kubeconfig"),
    *("credentials", "credentials.json", "credentials.toml", "credentials.y*ml"),
    *("secrets.json", "secrets.toml", "secrets.y*ml", "secret*.tfvars", "client_secret*.json"),
    *("service[-_]account*.json", "serviceaccount*.json", "*-adminsdk-*.json"),
)
_SECRET_IN_FOLDER = (".docker/config.json", ".kube/config")
_TEMPLATE = re.compile(r"(^|[._-])(example|sample|template|tmpl|tpl|dist|schema)($|[._-])", re.I)
_PUBLIC = _any_of(
    *("*.pub", "pub*.pem", "*[._-]pub*.pem", "pub*.key", "*[._-]pub*.key"),
    *("ca.pem", "*cert.pem", "*certs.pem", "*chain.pem", "*bundle.pem", "*.py", "*.js", "*.ts"),
)


def is_template(path: str) -> bool:
    """Whether the file is a secret file's template, such as `.env.example`."""
    name = posixpath.basename(path)
    return bool(_SECRET.match(name) and _TEMPLATE.search(name))


def is_secret(path: str) -> bool:
    """Whether a file of this name usually holds credentials."""
    name = posixpath.basename(path)
    if _SECRET.match(name):
        return not _TEMPLATE.search(name) and not _PUBLIC.match(name)
    return path.endswith(_SECRET_IN_FOLDER)


def is_shared_by_rule(target: Target, rules: Rules) -> bool:
    """Whether an allow rule names this secret file, and so lets the model see it.

    A rule such as `Read(**)` or `Read(*.json)` was written with other files in mind, and does not
    count. `Read(.env)`, `Read(.env.*)` and `Read(*.pem)` do, and so does the carve-out
    `Read(!.env.test)` in a deny list.
    """
    allowing = rules.for_path(RuleKind.READ, target, restricting=False)
    patterns = [*(rule.path for rule in allowing if rule.path), *rules.carving_out(target)]
    return any(is_secret(pattern.written.replace("*", "")) for pattern in patterns)


def is_guarded_secret(target: Target, rules: Rules) -> bool:
    """Whether `read_file` asks for this file, and `grep` leaves it out."""
    if target.is_folder or rules.mode is Mode.BYPASS:
        return False
    if not (is_secret(target.path) or is_secret(target.real)):
        return False
    return not is_shared_by_rule(target, rules)
