"""The pure decision."""

from pathlib import PurePosixPath

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sayso.domain.verdicts import Policy, Touches
from sayso.policy.decide import Rules, Subject, built_in_default, decide

AUTO, ASK, DENY = Policy
TOOL, ALL = "mcp__s__t", "mcp__s__*"


def verdict(default, operator, conversation, **touches):
    subject = Subject((TOOL,), built_in_default(TOOL, default), Touches(**touches))
    return decide(subject, Rules(conversation, operator))


@pytest.mark.parametrize(
    ("default", "operator", "conversation", "expected"),
    [
        (ASK, {}, {}, ASK),
        (ASK, {TOOL: AUTO}, {}, AUTO),
        (AUTO, {ALL: ASK}, {}, ASK),
        (ASK, {ALL: ASK, TOOL: AUTO}, {}, AUTO),
        (ASK, {TOOL: ASK}, {TOOL: AUTO}, AUTO),
        (ASK, {}, {ALL: AUTO}, AUTO),
        (ASK, {}, {"mcp__other__*": AUTO}, ASK),
        (AUTO, {}, {ALL: DENY, TOOL: AUTO}, DENY),
        (AUTO, {}, {ALL: ASK, TOOL: AUTO}, ASK),
        (ASK, {TOOL: DENY}, {TOOL: AUTO}, AUTO),
        (ASK, {TOOL: DENY}, {ALL: AUTO}, DENY),
        (DENY, {}, {ALL: ASK}, DENY),
        (DENY, {TOOL: AUTO}, {}, DENY),
    ],
)
def test_who_decides(default, operator, conversation, expected):
    assert verdict(default, operator, conversation).policy is expected


def test_a_verdict_names_its_rule_and_source():
    found = verdict(AUTO, {ALL: ASK}, {})
    assert (found.reason, found.source) == (f"`{ALL}` is set to ask in sayso.yaml.", "sayso.yaml")


@pytest.mark.parametrize(
    ("path", "expected"),
    [(".git/config", ASK), ("a/.GIT/hooks/x", ASK), (".env", ASK), (".gitignore", AUTO)],
)
def test_a_protected_path_asks_even_where_the_tool_is_auto(path, expected):
    assert verdict(AUTO, {}, {TOOL: AUTO}, writes=(PurePosixPath(path),)).policy is expected


tables = st.dictionaries(st.sampled_from([TOOL, ALL, "other"]), st.sampled_from(Policy))


@settings(derandomize=True, database=None)
@given(st.sampled_from(Policy), tables, tables, st.sampled_from([TOOL, ALL]))
def test_a_conversations_deny_always_wins(default, operator, conversation, name):
    assert verdict(default, operator, {**conversation, name: DENY}).policy is DENY
