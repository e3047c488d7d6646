"""The fixtures that all tests share: a scripted model, Sayso servers and databases."""

import gc
import os
import re
from functools import partial

import pytest
from argon2 import PasswordHasher, profiles

from sayso.sandbox.container import Container
from support.chat_model import ScriptedChatModel
from support.checkpoints import Project
from support.clusters import Cluster
from support.machines import Machine
from support.mcp import HttpServer, NotesServer
from support.model import ScriptedModel
from support.podman import Podman
from support.postgres import OwnPostgres, Postgres
from support.sandboxes import require_backend
from support.servers import NO_CA_CERTIFICATES, SubprocessServer, ThreadServer

GROUPS = {
    "browser": "browser",
    "test_cluster.py": "cluster",
    "test_crashes.py": "crashes",
}


def pytest_configure():
    """Clear the variables that could send a library to any server but the tests' own."""
    for name in list(os.environ):
        is_proxy = name.lower().endswith("_proxy")
        if is_proxy or name.startswith(("ANTHROPIC_", "OPENAI_", "SAYSO_", "SSL_CERT_")):
            del os.environ[name]
    os.environ["SSL_CERT_DIR"] = NO_CA_CERTIFICATES


@pytest.fixture(scope="session", autouse=True)
def _cheap_password_hashes():
    """Make hashing quick for servers in this process. A subprocess pays the real cost."""
    with pytest.MonkeyPatch.context() as patch:
        cheap = partial(PasswordHasher.from_parameters, profiles.CHEAPEST)
        patch.setattr("sayso.accounts.passwords.PasswordHasher", cheap)
        yield


def pytest_collection_finish():
    """Keep the garbage collector from scanning the imported libraries again and again."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)


def _is_for_another_backend(item):
    """Whether a case that names its own back end has been combined with the container's."""
    words = set(re.split(r"[-\[\]]", item.name))
    return "podman" in words and bool(words & {"landlock", "none", "None", "unsandboxed"})


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Give each slow group one worker from the start, so that it overlaps with the other tests."""
    for item in list(items):
        if _is_for_another_backend(item):
            items.remove(item)
        elif group := GROUPS.get(item.path.name) or GROUPS.get(item.path.parent.name):
            item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture
def model(request):
    """The scripted model. It speaks the Messages API, unless the test is marked for the other."""
    is_chat = getattr(request, "param", None) == "chat_completions"
    model = ScriptedChatModel() if is_chat else ScriptedModel()
    yield model
    model.close()
    assert model.violations == []


def pytest_generate_tests(metafunc):
    """Run a test on the databases, model APIs and sandboxes that its marks name."""
    marks = {mark.name for mark in metafunc.definition.iter_markers()}
    if "model" in metafunc.fixturenames and marks & {"both_apis", "chat_completions"}:
        apis = ["messages"] * ("both_apis" in marks) + ["chat_completions"]
        metafunc.parametrize("model", apis, indirect=True)
    if "containers" in metafunc.fixturenames and (places := _sandboxes_for(marks)):
        metafunc.parametrize("containers", places, indirect=True)
    if "database_url" not in metafunc.fixturenames:
        return
    kinds = ["sqlite", "postgres"] if "both_databases" in marks else []
    if "on_postgres" in marks or os.environ.get("TEST_ALL_ON_POSTGRES"):
        kinds = ["postgres"]
    if kinds and "sqlite_only" not in marks:
        metafunc.parametrize("database_url", kinds, indirect=True)


def _sandboxes_for(marks):
    # One worker runs all of these, so that the image is made once.
    podman = pytest.param("podman", marks=pytest.mark.xdist_group("podman"))
    if "in_container" in marks:
        return [podman]
    wanted = {"both_sandboxes"}
    if os.environ.get("TEST_ALL_IN_CONTAINERS"):
        wanted.add("both_sandboxes_on_request")
    return ["native", podman] if marks & wanted and "native_only" not in marks else []


@pytest.fixture(scope="session")
def podman():
    podman = Podman()
    yield podman
    podman.close()


@pytest.fixture
def containers(request, monkeypatch):
    """The Podman in whose containers this test's commands run, or None."""
    if getattr(request, "param", "native") == "native":
        return None
    podman = request.getfixturevalue("podman")
    monkeypatch.setattr(Container, "_find_engine", podman.remember(Container._find_engine))
    monkeypatch.setattr(Container, "_probe", podman.remember(Container._probe))
    return podman


@pytest.fixture(scope="session")
def postgres():
    url = os.environ.get("TEST_POSTGRES_URL")
    server = Postgres(url) if url else OwnPostgres("md5")  # SCRAM is slow on purpose
    yield server
    server.close()


@pytest.fixture
async def project(tmp_path):
    """A project folder and its checkpoints, with no server around them."""
    project = Project(tmp_path)
    yield project
    await project.close()


@pytest.fixture
def cluster(tmp_path, model, postgres):
    """A cluster on an empty database, in which the test starts web processes and workers."""
    cluster = Cluster(tmp_path, model, postgres.migrated())
    yield cluster
    cluster.close()


@pytest.fixture
def database_url(request):
    """The address of an empty PostgreSQL database, or None for SQLite."""
    if getattr(request, "param", "sqlite") == "sqlite":
        return None
    return request.getfixturevalue("postgres").migrated()


@pytest.fixture
def unstarted(tmp_path, model, database_url, containers):
    """A Sayso server in a thread, to configure and then `start`."""
    server = ThreadServer(tmp_path, model, database_url).use_containers(containers)
    yield server
    server.stop()
    server.http.close()


@pytest.fixture
def sayso(unstarted):
    """A running Sayso server in a thread."""
    return unstarted.start()


@pytest.fixture
def process(tmp_path, model, database_url, containers):
    """A real `sayso serve`, not yet started."""
    server = SubprocessServer(tmp_path, model, database_url).use_containers(containers)
    yield server
    server.stop()
    server.http.close()


@pytest.fixture
def notes(tmp_path):
    return NotesServer(tmp_path)


@pytest.fixture
def http_server(tmp_path):
    server = HttpServer(tmp_path)
    yield server
    server.stop()


@pytest.fixture
async def machine(tmp_path, containers):
    require_backend("bubblewrap")
    machine = Machine(tmp_path.resolve(), containers)
    yield machine
    for program in machine.programs:
        await program.stop()
