"""Commands that are pointed at a place where Sayso has never run."""

import pytest

pytestmark = pytest.mark.sqlite_only


def test_a_command_that_needs_stored_data_says_so_and_makes_nothing(unstarted):
    for command in (
        "audit",
        "policy test --allow Bash",
        "policy suggest",
        "policy rules",
        "users list",
        "users remove dev",
        "users grants dev",
        "token --list",
        "token --revoke ci",
        "token --sign-out",
        "token --user dev",
        "trust --revoke",
    ):
        said = unstarted.cli(*command.split(), code=1)
        assert f"There is no database at {unstarted.data}/sayso.db" in said, command
        assert "--data-dir" in said
        assert not unstarted.data.exists(), command


def test_a_command_that_reads_files_works_and_leaves_no_database(unstarted):
    assert "No saved rules apply" in unstarted.cli("policy", "check", "Bash", "ls")
    assert "no MCP servers" in unstarted.cli("mcp", "list")
    assert "No extension" in unstarted.cli("extensions", "list")
    assert "Nothing here needs trust" in unstarted.cli("trust")
    assert f"There is none for {unstarted.data}" in unstarted.cli("doctor")
    assert not (unstarted.data / "sayso.db").exists()

    unstarted.cli("users", "add", "dev", input="made up for tests")
    assert "No saved rules apply" not in unstarted.cli("policy", "check", "Bash", "ls")
    assert "dev was added" in unstarted.cli("audit")


def test_an_empty_postgres_database_gets_no_tables(unstarted, postgres):
    unstarted.database_url = unstarted.env["SAYSO_DATABASE_URL"] = postgres.create()
    assert "Sayso has no tables in" in unstarted.cli("audit", code=1)
    assert "No saved rules apply" in unstarted.cli("policy", "check", "Bash", "ls")
    assert unstarted.sql("SELECT 1 FROM pg_tables WHERE schemaname = 'public'") == []
    postgres.drop(unstarted.database_url)
