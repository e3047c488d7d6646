"""sayso.yaml."""

import re
from collections.abc import Collection
from ipaddress import ip_network
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, field_validator

from sayso.config.document import read_document
from sayso.config.fields import Section, WebAddress, WrittenPolicy
from sayso.domain.settings import tool_name_help
from sayso.domain.shapes import Words, mistake, quoted


def _host_or_network(text: str) -> str:
    try:
        ip_network(text, strict=False)
    except ValueError:
        if not re.fullmatch(r"[\w.-]+", text, re.ASCII):
            help = "write it like wiki.example.com, 192.168.1.5 or 10.0.0.0/8, with no port"
            raise mistake(f"{quoted(text)} is not a host or a network", help) from None
    return text


class ModelConfig(Section):
    name: Words = "claude-sonnet-5-6"
    max_tokens: int | None = Field(default=None, ge=1)
    thinking: bool | None = None
    prompt_caching: bool | None = None
    images: bool | None = None
    retries: int = Field(default=5, ge=0, le=20)


class LimitsConfig(Section):
    steps: int = Field(default=200, ge=1)


class ShellConfig(Section):
    pass_env: list[Words] = Field(default_factory=list)


class WebFetchConfig(Section):
    allow_private: list[Annotated[str, AfterValidator(_host_or_network)]] = Field(
        default_factory=list
    )


class GitHubConfig(Section):
    api_url: WebAddress | None = None


class OperatorConfig(Section):
    model: ModelConfig = Field(default_factory=ModelConfig)
    tool_policies: dict[str, WrittenPolicy] = Field(default_factory=dict)
    permissions: dict[str, Any] = Field(default_factory=dict)
    """Read by config/permissions.py."""
    limits: LimitsConfig = Field(default_factory=LimitsConfig)
    shell: ShellConfig = Field(default_factory=ShellConfig)
    web_fetch: WebFetchConfig = Field(default_factory=WebFetchConfig)
    github: GitHubConfig = Field(default_factory=GitHubConfig)
    public_url: WebAddress | None = None

    @field_validator("public_url")
    @classmethod
    def _has_no_path(cls, url: str | None) -> str | None:
        if url and urlsplit(url).path.strip("/"):
            raise mistake(f"{quoted(url)} has a path", "give Sayso a host name of its own")
        return url and url.rstrip("/")


def load_operator_config(path: Path, tool_names: Collection[str]) -> OperatorConfig:
    document = read_document(path)
    config = document.validate(OperatorConfig, document.value)
    for name in config.tool_policies:
        if help := tool_name_help(name, tool_names):
            raise document.error(("tool_policies", name), f"{quoted(name)} is not a tool", help)
    return config
