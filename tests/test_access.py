"""Tokens, sessions, and requests from elsewhere."""

import hashlib
import re
import shutil
from itertools import product

import pytest

from sayso.http import assets
from sayso.http.app import create_app
from support.calls import tally
from support.servers import TOKEN
from support.sessions import HEADER, session_client


@pytest.fixture
def stranger():
    with session_client() as client:
        yield client


def test_no_route_is_open_without_a_token(sayso, stranger):
    opened = set()
    for route in create_app(sayso.runtime).app.routes:
        for method in route.methods - {"OPTIONS", "HEAD"}:
            path = re.sub(r"\{.*?\}", "x", route.path)
            for headers in ({}, {"authorization": "Bearer wrong"}, {"authorization": "Bearer"}):
                if stranger.request(method, sayso.url + path, headers=headers).status_code != 401:
                    opened.add(path)
    files = {"/static/x", f"{assets.url_prefix()}/x"}
    assert opened == {"/healthz", "/readyz", "/sign-in", "/sealed", *files}


@pytest.mark.parametrize("accept", ["*/*", "text/html"])
def test_half_of_a_session_opens_no_route(sayso, stranger, accept):
    stranger.get(f"{sayso.url}/sign-in?token={TOKEN}")
    [(name, cookie)], key = stranger.cookies.items(), stranger.headers[HEADER]
    only_cookie = {"cookie": f"{name}={cookie}"}
    halves = (
        only_cookie,
        only_cookie | {HEADER: cookie},
        {HEADER: key},
        {"authorization": f"Bearer {cookie}"},
        {"authorization": f"Bearer {key}"},
    )
    with session_client(base_url=sayso.url, headers={"accept": accept}) as thief:
        loader = thief.get("/", headers={"cookie": f"{name}=made-up", "accept": "text/html"}).text
        opened = set()
        for route in create_app(sayso.runtime).app.routes:
            for method, half in product(route.methods - {"OPTIONS", "HEAD"}, halves):
                response = thief.request(method, re.sub(r"\{.*?\}", "x", route.path), headers=half)
                if response.status_code != 401 and response.text != loader:
                    opened.add(route.path.partition("/")[2].partition("/")[0])
        assert opened == {"healthz", "readyz", "sign-in", "sealed", "static"}

        for token in ("stale", cookie):
            thief.get("/sign-in", params={"token": token}, headers=only_cookie)
        assert HEADER not in thief.headers
        assert thief.get("/api/me", headers=only_cookie | {HEADER: key}).is_success


def test_a_cookie_from_an_earlier_release_opens_nothing(sayso, stranger):
    stranger.get(f"{sayso.url}/sign-in?token={TOKEN}")
    [name], old = stranger.cookies, "sayso_made-up-whole-secret"
    sayso.sql(f"UPDATE token SET digest = '{hashlib.sha256(old.encode()).hexdigest()}'")
    for cookie, key in ((old, ""), (old, old), (old[:9], old[9:])):
        headers = {"cookie": f"{name}={cookie}", HEADER: key}
        assert stranger.get(f"{sayso.url}/api/me", headers=headers).status_code == 401


def test_a_session_is_a_guarded_cookie_that_lasts_until_sign_out(sayso, stranger):
    cookie = stranger.post(f"{sayso.url}/sign-in", data={"token": TOKEN}).headers["set-cookie"]
    assert all(part in cookie.lower() for part in ("httponly", "samesite=lax", "max-age"))
    assert TOKEN not in cookie
    sayso.restart()
    assert stranger.get(f"{sayso.url}/api/projects").is_success

    stranger.post(f"{sayso.url}/sign-out")
    kept = {"cookie": cookie.partition(";")[0]}
    assert stranger.get(f"{sayso.url}/api/projects", headers=kept).status_code == 401


def test_changing_the_token_ends_its_sessions(sayso, stranger):
    stranger.get(f"{sayso.url}/sign-in?token={TOKEN}")
    assert stranger.get(sayso.url).is_success
    sayso.env["SAYSO_TOKEN"] = "another"
    assert stranger.get(sayso.restart().url).status_code == 401


def test_another_site_cannot_answer_a_card(sayso):
    run = sayso.send(sayso.chat(), tally("a"))
    path = f"/approvals/{sayso.card(run)['id']}"
    for headers in (
        {"origin": "https://example.com"},
        {"origin": "null"},
        {"origin": f"http://127.0.0.1:{sayso.port + 1}"},
        {"sec-fetch-site": "same-site"},
        {"host": "example.com", "origin": "http://example.com"},
        {"host": "example.com@localhost"},
    ):
        response = sayso.request("POST", path, data={"answer": "allow"}, headers=headers)
        assert response.status_code == 403, headers
    sayso.card(run)
    assert sayso.request(
        "POST", path, data={"answer": "allow"}, headers={"origin": sayso.url}
    ).is_success
    assert sayso.statuses(run) == ["succeeded"]


def test_the_public_address_is_let_in_with_a_secure_cookie(sayso):
    headers = {"host": "sayso.example.com", "origin": "https://sayso.example.com"}
    assert "set public_url" in sayso.request("GET", "/api/projects", headers=headers).text
    sayso.configure("public_url: https://sayso.example.com/")
    signed_in = sayso.request("POST", "/sign-in", data={"token": TOKEN}, headers=headers)
    assert "Secure" in signed_in.headers["set-cookie"]
    assert "Secure" not in sayso.request("GET", f"/sign-in?token={TOKEN}").headers["set-cookie"]


def test_each_start_prints_a_fresh_link_and_sessions_outlast_it(process, stranger):
    del process.env["SAYSO_TOKEN"]
    [first] = re.findall(r"http://\S+", process.start().log)
    assert stranger.get(first, follow_redirects=True).is_success

    [second] = re.findall(r"http://\S+", process.crash().log)
    assert first != second
    assert stranger.get(first, follow_redirects=True).is_success  # by its session
    stranger.cookies.clear()
    assert stranger.get(first).status_code == 401


def test_a_clients_token_is_stored_hashed_and_can_be_revoked(sayso, stranger):
    def token(*words):
        return sayso.cli("token", *words).strip()

    secret = token("--name", "ci")
    headers = {"authorization": f"Bearer {secret}"}
    card = sayso.card(sayso.send(sayso.chat(), tally("a")))
    answer = sayso.api("POST", f"/approvals/{card['id']}", {"approved": False}, headers=headers)
    assert answer["answered_by"] == "token ci"
    sayso.stop()
    files = [path for path in sayso.data.rglob("*") if path.is_file()]
    assert not any(secret.encode() in file.read_bytes() for file in files)
    sayso.start()
    assert token("--list").startswith("ci\t")

    stranger.get(f"{sayso.url}/sign-in?token={secret}")
    token("--revoke", "ci")
    assert sayso.request("GET", "/api/projects", headers=headers).status_code == 401
    assert stranger.get(sayso.url).status_code == 401

    stranger.get(f"{sayso.url}/sign-in?token={TOKEN}")
    assert stranger.get(sayso.url).is_success
    token("--sign-out")
    assert stranger.get(sayso.url).status_code == 401
    assert "Every browser was signed out." in sayso.request("GET", "/api/audit").text


@pytest.mark.parametrize("option", ["--revoke", "--user"])
def test_an_empty_option_makes_no_token(unstarted, option):
    assert "is empty" in unstarted.cli("token", option, "", code=2)


def test_a_page_names_its_files_by_an_address_that_changes_with_them(
    sayso, stranger, tmp_path, monkeypatch
):
    [path] = re.findall(r'href="(/static/.*/base\.css)"', sayso.request("GET", "/").text)
    kept, plain = stranger.get(sayso.url + path), stranger.get(f"{sayso.url}/static/base.css")
    assert "immutable" in kept.headers["cache-control"]
    assert (plain.headers["cache-control"], plain.text) == ("no-cache", kept.text)
    missing = stranger.get(f"{sayso.url}{assets.url_prefix()}/other.css")
    assert (missing.status_code, missing.headers["cache-control"]) == (404, "no-store")

    monkeypatch.setattr(assets, "_FOLDER", shutil.copytree(assets._FOLDER, tmp_path / "static"))
    assert assets.url_prefix.__wrapped__() == assets.url_prefix()
    (tmp_path / "static/page.js").write_text("")
    assert assets.url_prefix.__wrapped__() != assets.url_prefix()


def test_odd_input_from_a_stranger_is_refused_plainly(sayso, stranger):
    for path in ("%00", "a" * 5_000, "%2e%2e/templates/base.html"):
        for folder in ("/static", assets.url_prefix()):
            assert stranger.get(f"{sayso.url}{folder}/{path}").status_code == 404
    form = {"token": (None, b"\xff")}
    assert stranger.post(f"{sayso.url}/sign-in", files=form).status_code == 400
