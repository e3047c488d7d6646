"""Building blocks for the operator's files, which people write by hand."""

import re
from ipaddress import ip_network
from typing import Annotated, Any
from urllib.parse import urlsplit

import regex
from pydantic import AfterValidator, BeforeValidator, model_validator

from sayso.domain.settings import validate_policy
from sayso.domain.shapes import Shape, quoted, validation_error
from sayso.domain.verdicts import Policy

LOOPBACK = ("localhost", "127.0.0.1", "::1")


class Section(Shape):
    """A block of a settings file."""

    @model_validator(mode="before")
    @classmethod
    def _skip_empty_keys(cls, value: Any) -> Any:
        """A known key whose entries are all commented out keeps its default."""
        if not isinstance(value, dict):
            return value
        known = {field.alias or name for name, field in cls.model_fields.items()}
        return {k: v for k, v in value.items() if v is not None or k not in known}


def _policy_in_any_case(value: object) -> Policy:
    lowered = value.strip().lower() if isinstance(value, str) else value
    return validate_policy(lowered if lowered in list(Policy) else value)


def is_web_address(text: str) -> bool:
    try:
        parts = urlsplit(text)
        is_http = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
        return is_http and text.isprintable() and " " not in text
    except ValueError:
        return False


def _web_address(text: str) -> str:
    if not is_web_address(text):
        help = "write it like https://example.com"
        raise validation_error(f"{quoted(text)} is not a web address", help)
    return text


def _host_or_network(text: str) -> str:
    try:
        ip_network(text, strict=False)
    except ValueError:
        if not re.fullmatch(r"[\w.-]+", text, re.ASCII):
            help = "write it like wiki.example.com, 192.168.1.5 or 10.0.0.0/8, with no port"
            raise validation_error(f"{quoted(text)} is not a host or a network", help) from None
    return text


def _expression(text: str) -> str:
    try:
        regex.compile(text)
    except (regex.error, RecursionError) as error:
        raise validation_error(f"{quoted(text)} is not a regular expression", str(error)) from None
    return text


def is_found(expression: str, text: str) -> bool:
    """Search with a regular expression. A timeout counts as a match, so no guard is skipped."""
    try:
        return bool(regex.search(expression, text, timeout=0.2))
    except TimeoutError:
        return True


Expression = Annotated[str, AfterValidator(_expression)]
HostOrNetwork = Annotated[str, AfterValidator(_host_or_network)]
CaseInsensitivePolicy = Annotated[Policy, BeforeValidator(_policy_in_any_case)]
WebAddress = Annotated[str, AfterValidator(_web_address)]
