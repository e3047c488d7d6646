"""Accounts, members and a second person's inbox, on the page."""

from playwright.sync_api import expect

from support.calls import tally
from support.pages import button, card, say, visit
from support.servers import PASSWORD, TOKEN


def sign_in(page, sayso, name, password=PASSWORD):
    page.goto(sayso.url)
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(password)
    button(page, "Sign in").click()
    return page


def test_from_new_users_to_a_card_that_a_second_person_allows(sayso, page, browser, model):
    sayso.api("POST", "/projects", {"path": str(sayso.folder)})
    visit(page, sayso, "/users")
    for name in ("dev", "reviewer"):
        page.get_by_label("Name").fill(name)
        page.get_by_label("Password, of").fill(PASSWORD)
        button(page, "Add user").click()
        expect(page.locator("summary", has_text=name)).to_be_visible()
    page.goto(f"{sayso.url}/projects")
    page.get_by_role("link", name="Members").click()
    page.locator("[name='role:dev']").select_option("member")
    page.locator("[name='role:reviewer']").select_option("approver")
    page.wait_for_load_state()
    page.get_by_label("Require a second person").check()
    warning = page.get_by_text("Nobody can answer the cards of runs that reviewer starts")
    expect(warning).to_be_visible()
    button(page, "Save").click()
    expect(page.get_by_text("Saved.")).to_be_visible()
    expect(warning).to_be_visible()
    page.locator("[name='role:dev']").select_option("")
    expect(page.get_by_text("Saving removes dev from the project")).to_be_visible()

    with browser.new_context() as one, browser.new_context() as other:
        dev = sign_in(one.new_page(), sayso, "dev", "not the password")
        expect(dev.get_by_role("alert")).to_contain_text("do not go together")
        sign_in(dev, sayso, "dev").wait_for_url(f"{sayso.url}/")
        expect(dev.get_by_role("link", name="Users")).to_have_count(0)
        model.queue_replies(tally("a"))
        say(dev, "Count.")
        expect(card(dev, "bash")).to_contain_text("reviewer has to answer")
        expect(button(dev, "Allow")).to_have_count(0)

        sign_in(reviewer := other.new_page(), sayso, "reviewer").wait_for_url(f"{sayso.url}/")
        reviewer.goto(f"{sayso.url}/inbox")
        button(reviewer, "Allow").click()
        expect(dev.get_by_text("Allowed by reviewer,")).to_be_visible()
        expect(dev.get_by_text("Done.", exact=True).first).to_be_visible()
    assert sayso.words_in("tally.txt") == ["a"]


def test_a_token_is_shown_once_and_tokens_and_sessions_can_be_ended(sayso, page):
    elsewhere = sayso.user("dev")
    sign_in(page, sayso, "dev").wait_for_url(f"{sayso.url}/")
    page.goto(f"{sayso.url}/account")
    page.get_by_label("Name of a new token").fill("ci")
    button(page, "Make the token").click()
    client = sayso.with_token(page.locator("#new-token pre").inner_text())
    assert client.api("GET", "/me")["scopes"] == ["chat", "read"]

    page.reload()
    expect(page.locator("#new-token pre")).to_have_count(0)
    page.on("dialog", lambda dialog: dialog.accept())
    with page.expect_navigation():
        button(page, "Revoke").click()
    with page.expect_navigation():
        page.locator("li", has_text="A browser").get_by_role("button").click()
    expect(page.get_by_text("Chrome on Linux")).to_be_visible()
    assert [each.request("GET", "/api/me").status_code for each in (client, elsewhere)] == [
        401,
        401,
    ]


def test_signing_in_returns_to_the_page_that_was_asked_for(sayso, page):
    sayso.user("José")
    page.goto(asked := f"{sayso.url}/search?q=caf%C3%A9#main")
    (other_tab := page.context.new_page()).goto(f"{sayso.url}/rules")
    for password in ("not the password", PASSWORD):
        page.get_by_label("Name").fill("josé")
        page.get_by_label("Password").fill(password)
        with page.expect_navigation():
            button(page, "Sign in").click()
    page.wait_for_url(asked)
    other_tab.close()

    # The next sign-in starts afresh, and no link can choose where it leads.
    button(page, "Sign out").click()
    page.wait_for_url(f"{sayso.url}/sign-in")
    page.goto(f"{sayso.url}/sign-in?token={TOKEN}&next=//other.example.com", wait_until="commit")
    page.wait_for_url(f"{sayso.url}/")

    # The server's own link opens in another tab. A path that looks like a host stays a path.
    for path in ("/inbox", "//other.example.com/"):
        page.context.clear_cookies()
        page.goto(sayso.url + path)
        with page.context.new_page() as tab:
            tab.goto(f"{sayso.url}/sign-in?token={TOKEN}", wait_until="commit")
            tab.wait_for_url(sayso.url + path)


def test_an_administrator_ends_a_users_tokens_on_the_users_page(sayso, page):
    user = sayso.user("O'Brien")
    clients = [user.with_scopes("read"), user.with_scopes("chat"), user]
    visit(page, sayso, "/users")
    page.on("dialog", lambda dialog: dialog.accept())
    page.locator("summary", has_text="O'Brien").click()
    tokens = page.get_by_role("region", name="Tokens and sessions of O'Brien")
    for name, goes, statuses in (
        ("Revoke", "read", [401, 200, 200]),
        ("Sign out every browser", "A browser", [401, 200, 401]),
        ("Revoke all", "chat", [401, 401, 401]),
    ):
        expect(row := tokens.locator("strong", has_text=goes)).to_be_visible()
        button(tokens, name).first.click()
        expect(row).to_have_count(0)
        assert [each.request("GET", "/api/me").status_code for each in clients] == statuses


def test_an_administrator_grants_and_revokes_on_the_users_page(sayso, page, notes):
    sayso.use_mcp(notes.entry()).user("dev")
    visit(page, sayso, "/users")
    page.locator("summary", has_text="dev").click()
    grants = page.get_by_role("region", name="Grants of dev")
    for kind, target in (("git", "example.com/a+b"), ("mcp", "notes"), ("mcp", "ntoes")):
        page.wait_for_load_state()
        grants.get_by_label("Kind").select_option(kind)
        grants.get_by_label("Target").fill(target)
        button(grants, "Grant").click()
        expect(grants.get_by_text(target)).to_be_visible()
    expect(grants.get_by_role("alert")).to_contain_text("There is no MCP server")

    button(grants, "Revoke git example.com/a+b").click()
    expect(grants.get_by_text("example.com/a+b")).to_have_count(0)
    assert sayso.api("GET", "/users/dev/grants") == {"is_admin": False, "git": [], "mcp": ["notes"]}
