"""Works out which server a model is on, which API it speaks, and which key it gets."""

from dataclasses import dataclass, replace
from urllib.parse import urlsplit

from sayso.config.environment import Environment
from sayso.config.operator import CHAT_COMPLETIONS_API, MESSAGES_API, NamedModel, OperatorConfig
from sayso.model.capabilities import is_claude

_OPENAI_PREFIX = "OPENAI_"


@dataclass(frozen=True)
class Variables:
    """The environment variables that name an API's server and its key."""

    url: str
    key: str
    usual_host: str
    """The server that is meant when the address is unset."""
    token: str | None = None
    """The variable that is read if the key's is unset."""
    workspace: str | None = None


VARIABLES = {
    MESSAGES_API: Variables(
        "ANTHROPIC_BASE_URL",
        "ANTHROPIC_API_KEY",
        "api.anthropic.com",
        "ANTHROPIC_AUTH_TOKEN",
        "ANTHROPIC_WORKSPACE_ID",
    ),
    CHAT_COMPLETIONS_API: Variables("OPENAI_BASE_URL", "OPENAI_API_KEY", "api.openai.com"),
}


@dataclass(frozen=True)
class Route:
    """The way to a model's server. Models with the same route share a client."""

    entry: str | None
    """The model's name under `models`, if it is listed there."""
    api: str
    url: str | None
    key_name: str | None
    names_key: bool = False
    url_variable: str | None = None
    """The variable that chooses the server, unless the model has a `url` of its own."""
    workspace_id: str | None = None

    @property
    def is_hosted(self) -> bool:
        """Whether the server is Anthropic's or OpenAI's own."""
        if self.api not in VARIABLES:
            return False
        return not self.url or urlsplit(self.url).hostname == VARIABLES[self.api].usual_host

    @property
    def section(self) -> str:
        """The part of sayso.yaml that holds the model's settings."""
        return f"models.{self.entry}" if self.entry else "model"

    def how_to_switch(self, is_api_set: bool) -> str:
        """Say which setting makes this model use the other API."""
        other = CHAT_COMPLETIONS_API if self.api == MESSAGES_API else MESSAGES_API
        steps = []
        if self.entry or is_api_set:
            steps.append(f"set `{self.section}.api` to `{other}` in sayso.yaml")
        if self.url_variable:
            new, old = VARIABLES[other], VARIABLES[self.api]
            steps.append(f"use {new.url} and {new.key} in place of {old.url} and {old.key}")
        return ", and ".join(steps)


class Routes:
    """Finds a model's route from sayso.yaml and the environment."""

    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        # A malformed address or key raises here, and stops the start.
        self._urls = {api: environment.address(names.url) for api, names in VARIABLES.items()}
        for names in VARIABLES.values():
            for name in filter(None, (names.key, names.token, names.workspace)):
                environment.secret(name)

    def find(self, model: str, config: OperatorConfig) -> Route:
        if entry := config.models.get(model):
            return self._route(model, entry)
        return self._unlisted_route(model, config)

    def for_unlisted_models(self, config: OperatorConfig) -> set[Route]:
        """Return the connected routes that a model can take if it is not under `models`."""
        # Such a model's route depends on its name only in whether that is Claude's.
        routes = (self._unlisted_route(name, config) for name in ("claude", ""))
        return set(filter(self.is_connected, routes))

    def of_api(self, api: str) -> Route:
        """Return the route that an API's variables describe."""
        return self._route(None, NamedModel(api=api))

    def is_connected(self, route: Route) -> bool:
        """A hosted API needs a key. Any other server needs one only if `key_env` is set."""
        has_key = route.key_name is not None and self._environment.get(route.key_name) is not None
        return has_key or not (route.is_hosted or route.names_key)

    def _route(self, name: str | None, entry: NamedModel) -> Route:
        names = VARIABLES.get(entry.api)
        key_name, workspace = entry.key_env, entry.workspace_id
        # An API's variables apply to no other API, and their key goes to no other address.
        if entry.url or names is None:
            return Route(name, entry.api, entry.url, key_name, bool(key_name), None, workspace)

        read = self._environment.get
        if key_name is None:
            has_only_token = names.token and read(names.token) and not read(names.key)
            key_name = names.token if has_only_token else names.key
        if names.workspace and key_name in (names.key, names.token):
            workspace = workspace or read(names.workspace)
        url = self._urls[entry.api]
        return Route(name, entry.api, url, key_name, bool(entry.key_env), names.url, workspace)

    def _unlisted_route(self, model: str, config: OperatorConfig) -> Route:
        is_api_set = "api" in config.model.model_fields_set
        return self.of_api(config.model.api if is_api_set else self._choose_api(model, config))

    def _choose_api(self, model: str, config: OperatorConfig) -> str:
        """Choose by the variables that are set.

        Many shells hold an OpenAI key for other programs. It never draws a conversation away from
        a server that ANTHROPIC_BASE_URL names, or from Claude.
        """
        if self._urls[MESSAGES_API] or not self.is_connected(self.of_api(CHAT_COMPLETIONS_API)):
            return MESSAGES_API
        if not is_claude(model):
            return CHAT_COMPLETIONS_API
        is_named = self._environment.get("SAYSO_MODEL") or "name" in config.model.model_fields_set
        is_gateway = is_named and not self.of_api(CHAT_COMPLETIONS_API).is_hosted
        if is_gateway and not self.is_connected(self.of_api(MESSAGES_API)):
            return CHAT_COMPLETIONS_API
        return MESSAGES_API


def default_model(environment: Environment, config: OperatorConfig) -> str:
    return environment.get("SAYSO_MODEL") or config.model.name


def where_model_is_set(model: str, environment: Environment, config: OperatorConfig) -> str:
    """Say which of the server's settings names this model. Return "" if none does."""
    if model == environment.get("SAYSO_MODEL"):
        return "in SAYSO_MODEL"
    if model == default_model(environment, config):
        if "name" in config.model.model_fields_set:
            return "as `model.name` in sayso.yaml"
        return "by default, and SAYSO_MODEL or `model.name` in sayso.yaml changes it"
    if model == config.model.fast:
        return "as `model.fast` in sayso.yaml"
    lanes = (lane.name for lane in config.jobs.lanes if lane.model == model)
    return next((f"by the lane `{name}` in sayso.yaml" for name in lanes), "")


def without_model_variables(environment: Environment, config: OperatorConfig) -> Environment:
    """Leave out the OPENAI_ variables if a model uses them, except any that `pass_env` spells out.

    Otherwise they are set for other programs, such as a project's own tests.
    """
    withheld = {name for name in environment.variables if name.startswith(_OPENAI_PREFIX)}
    withheld.difference_update(config.shell.pass_env)
    if not withheld or not _uses_openai_variables(environment, config):
        return environment
    kept = {name: value for name, value in environment.variables.items() if name not in withheld}
    return replace(environment, variables=kept)


def _uses_openai_variables(environment: Environment, config: OperatorConfig) -> bool:
    models = [default_model(environment, config), config.model.fast, *config.models]
    models += [lane.model for lane in config.jobs.lanes]
    routes = Routes(environment)
    used = (routes.find(model, config) for model in models if model)
    names = (name for route in used for name in (route.key_name, route.url_variable) if name)
    return any(name.startswith(_OPENAI_PREFIX) for name in names)
