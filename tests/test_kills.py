"""A short form of the campaign that `make soak` runs."""

import pytest

from support.kills.campaign import Campaign


@pytest.mark.both_databases
def test_random_kills_lose_nothing_and_repeat_nothing(process):
    counts = Campaign(process, seed=1, kills=8).run()
    assert counts["messages"]
    assert counts["calls"]
