"""Made-up input for the API, the rule parser and the shell analysis. EFFORT multiplies how much."""

import os
import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from sayso.domain.errors import SaysoError
from sayso.domain.verdicts import Policy
from sayso.policy.rules import parse_rule
from support.policy import TOOL_NAMES, PolicyBench
from support.seed import seed_project
from support.servers import TOKEN

EFFORT = int(os.environ.get("EFFORT", 1))


def examples(count):
    return settings(
        max_examples=count * EFFORT,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )


def made_of(*pieces):
    return st.lists(st.sampled_from(pieces) | st.characters(codec="utf-8"), max_size=14).map(
        "".join
    )


NAMES = st.sampled_from(["Bash", "Read", "Edit", "WebFetch", "Network", "Agent", "mcp__a__*", "*"])
INNER = made_of(
    *"*?![]{}()\\/~:.,'\"|&;$ -=", "**", "//", "../", "domain:", ":*", "git ", "[a-", "&&"
)
LINES = made_of(
    *"\n\\'\"`$(){}[]<>|&;#*~=! ", "$(", "${", "$((", "<<", "<<<", "<(", "$'", "2>&",
    *("EOF", "a=", "/", "sed ", "eval "),
    *("rm ", "cat ", "cd ", "git ", "-c ", "sh ", "env ", "xargs ", "find ", "-exec "),
    *("if ", "then ", "fi", "for a in ", "do ", "done", "case ", "esac", ".env", "..", "door/"),
)  # fmt: skip


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    return PolicyBench(tmp_path_factory.mktemp("bench"))


@examples(300)
@given(
    rule=st.builds("{}({})".format, NAMES, INNER) | INNER, policy=st.sampled_from(["allow", "deny"])
)
def test_a_rule_is_refused_with_a_reason_or_can_be_used(bench, rule, policy):
    try:
        parse_rule(rule, Policy.AUTO if policy == "allow" else Policy.DENY, "a test", TOOL_NAMES)
        rules = bench.rules(**{policy: [rule]})
    except (SaysoError, ValidationError):
        return
    for call in (
        "git status",
        "cat app/a > b",
        "read:.env",
        "edit:app/a",
        "fetch:example.com",
        "mcp__a__b",
    ):
        before, after = (bench.decide(call, each).policy for each in (bench.rules(), rules))
        assert after in (before, Policy.AUTO if policy == "allow" else Policy.DENY, Policy.ASK)
        assert policy == "allow" or after is not Policy.AUTO or before is Policy.AUTO


@examples(600)
@given(line=LINES.filter(lambda line: "\0" not in line))
def test_any_line_gets_a_verdict_and_none_hides_the_command_before_it(bench, line):
    assert bench.decide(f" {line}", bench.rules(deny=["Bash"])).policy is Policy.DENY
    rules = bench.rules(
        allow=["Bash(cat *)", "Bash(git *)"], deny=["Read(.env)"], mode="acceptEdits"
    )
    assert bench.decide(f"curl example.com; {line}", rules).policy is not Policy.AUTO
    for proposal in bench.propose(f" {line}", rules):
        parse_rule(proposal, Policy.AUTO, "a test", TOOL_NAMES)


@pytest.mark.both_databases
def test_schemathesis_finds_no_server_error(sayso):
    import schemathesis  # here, or every worker would load it

    things = seed_project(sayso, sayso)
    schema = schemathesis.openapi.from_dict(sayso.request("GET", "/schema/openapi.json").json())
    operations = [each.ok() for each in schema.get_all_operations()]
    answers = set()

    def send(case, is_real):
        kind = re.search(r"(\w+)/\{id}", case.path)
        if kind and is_real and not case.path.endswith("/events"):  # a real stream has no end
            case.path_parameters = {**case.path_parameters, "id": things[kind[1]]}
        # It must not make the server connect to, or look into, a place that it has made up.
        for key in {"repo_url", "path"} & set(case.body if isinstance(case.body, dict) else ()):
            case.body[key] = (
                str(sayso.root / "none") if isinstance(case.body[key], str) else case.body[key]
            )
        if isinstance(case.query, dict) and is_real:
            case.query.pop("wait", None)
        response = case.call(base_url=sayso.url, headers={"Authorization": f"Bearer {TOKEN}"})
        answers.add(response.status_code)
        assert response.status_code < 500, (case.as_curl_command(), response.text)

    for operation in sorted(operations, key=lambda operation: operation.method.upper() == "DELETE"):
        cases = st.one_of(operation.as_strategy(mode) for mode in schemathesis.GenerationMode)
        examples(4)(given(case=cases, is_real=st.sampled_from([True, True, False]))(send))()
    assert {200, 400, 404} <= answers
