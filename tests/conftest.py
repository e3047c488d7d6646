import os

import pytest

from support.mcp import HttpServer, Notes
from support.model import ScriptedModel
from support.servers import InProcess, InThread


@pytest.fixture(scope="session", autouse=True)
def _nothing_of_the_callers():
    """Libraries read these from the process, and tests must reach only their own servers."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("ANTHROPIC_", "SAYSO_")) or name.lower().endswith("_proxy"):
                patch.delenv(name)
        yield


@pytest.fixture
def model():
    model = ScriptedModel()
    yield model
    model.close()
    assert model.violations == []


@pytest.fixture
def unstarted(tmp_path, model):
    server = InThread(tmp_path, model)
    yield server
    server.stop()
    server.http.close()


@pytest.fixture
def sayso(unstarted):
    return unstarted.start()


@pytest.fixture
def process(tmp_path, model):
    """A real `sayso serve`, not yet started."""
    server = InProcess(tmp_path, model)
    yield server
    server.stop()
    server.http.close()


@pytest.fixture
def notes(tmp_path):
    return Notes(tmp_path)


@pytest.fixture
def http_server(tmp_path):
    server = HttpServer(tmp_path)
    yield server
    server.stop()
