"""How replies look in Chromium: maths, right-to-left text, footnotes and Copy."""

from playwright.sync_api import expect

from sayso.http.markdown.renderer import Markdown
from support.model import text
from support.pages import button, message_box, open_chat, say

REPLY = r"""The area is $a*b*c$, along $\vec{v}$. It costs $5 or $10.[^cost]
$$
\begin{pmatrix} a \\ b \end{pmatrix} = \boxed{\sum_{i=1}^n \frac{1}{\sqrt{i}}}
$$

Python هي لغة برمجة سهلة، جرّب `f(x);` الآن.

| Item | Price |
|:-:|--:|
| Tea | 3 |

- [x] Wash

```sh
ls
```

[^cost]: Before tax."""

TEXT_BOX = """element => {
  const range = document.createRange();
  range.selectNodeContents(element);
  const [text, box] = [range, element].map((each) => each.getBoundingClientRect());
  return text.left - box.left > box.right - text.right ? "right" : "left";
}"""


def test_a_reply_shows_maths_and_right_to_left_text_and_is_copied_as_markdown(sayso, page):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    fetched = []
    page.on("response", lambda each: "katex" in each.url and fetched.append(each))
    chat = open_chat(page, sayso)
    expect(message_box(page)).to_be_visible()
    assert fetched == []
    sayso.send(chat, text(REPLY), text="שלום עולם")

    reply = page.locator(".reply")
    for _ in ("streamed", "loaded"):
        expect(reply.locator(".katex")).to_have_count(3)
        expect(reply.locator("math").first).to_contain_text("a∗b∗c")  # noqa: RUF001
        a, b = (reply.locator(".mtable").get_by_text(each).bounding_box() for each in "ab")
        assert a["y"] + a["height"] / 2 < b["y"]
        page.reload()
    expect(reply.locator(".katex")).to_have_count(3)
    assert page.evaluate("document.fonts.load('1em KaTeX_Main').then((fonts) => fonts.length)")
    assert all(each.ok for each in fetched)

    expect(reply).to_contain_text("It costs $5 or $10.")
    assert reply.get_by_text("Python").evaluate(TEXT_BOX) == "right"
    assert page.locator("#title").evaluate(TEXT_BOX) == "right"
    expect(reply.get_by_text("f(x);")).to_have_css("direction", "ltr")
    assert reply.get_by_role("cell", name="3").evaluate(TEXT_BOX) == "right"
    expect(reply.get_by_role("checkbox")).to_be_checked()
    reply.get_by_role("link", name="[1]").click()
    expect(page.locator(":target")).to_contain_text("Before tax.")

    for name, copied in (("Copy", "ls\n"), ("Copy reply", REPLY)):
        button(reply, name).click()
        expect(button(reply, name)).to_have_count(0)  # It says "Copied" for a moment.
        assert page.evaluate("navigator.clipboard.readText()") == copied


def test_streaming_keeps_finished_formulas_and_shows_an_unfinished_one_as_text(sayso, model, page):
    open_chat(page, sayso)
    start = "First $x^2$ and then\n$$\na*b*c"
    turn = model.held(text(start + "+d\n$$\n".ljust(len(start), "z")))
    model.queue_replies(turn)
    say(page, "Hello")
    live = page.locator(".live.prose")
    expect(live.locator(".katex")).to_have_count(1)
    expect(live.locator("[data-display]")).to_have_text("$$ a*b*c")

    # This is what the stream does with each further piece of text.
    kept = live.locator(".katex").element_handle()
    grown = str(Markdown()(start + "\n$$"))
    live.evaluate("(target, text) => htmx.swap({ target, text, swap: 'innerMorph' })", grown)
    expect(live.locator(".katex")).to_have_count(2)
    assert kept.evaluate("formula => formula.isConnected")

    turn.hold.set()
    expect(page.locator(".reply .katex")).to_have_count(2)


def test_a_hostile_formula_neither_hangs_the_page_nor_reaches_outside_its_box(sayso, page):
    refused = [
        r"\def\a#1{\a{#1#1}}\a x",
        r"\newcommand{\a}[1]{\a{#1#1}}\a x",
        r"\begin{alignedat}{999999999}a&b\end{alignedat}",
        r"\tag{x\df@tag}",
        r"\nonsense{x}",
        "x^" + "{" * 4900,
        "x+" * 3000 + "x",
    ]
    typeset = [
        r"\href{https://example.com}{x} \htmlId{main}{x} \includegraphics{/a.png}",
        r'\text{" style="a" hx-post="/sign-out" <img src=x>}',
        r"\kern{-9999em}\raisebox{9999em}{x}\rule{9999em}{9999em}",
        r"\left(\raisebox{-99999999em}{x}\right\}",
        r"\smash{\llap{\rule[-10em]{20em}{20em}}}x",
        r"\begin{alignedat}{2}a&b\end{alignedat}",
    ]
    page.set_viewport_size({"width": 390, "height": 844})
    sayso.send(open_chat(page, sayso), text("\n\n".join(f"${t}$" for t in refused + typeset)))

    reply = page.locator(".reply")
    expect(reply.locator(".typeset")).to_have_count(len(typeset))
    expect(reply.get_by_title("could not be typeset")).to_have_text([f"${t}$" for t in refused])
    expect(reply.locator("a, img, [id], [hx-post]")).to_have_count(0)
    for formula in reply.locator(".typeset").all():
        expect(formula).to_have_css("contain", "paint")
        box = formula.bounding_box()
        assert box["width"] <= 390
        assert box["height"] <= 2 * 844
    assert page.locator("#scroller").evaluate("box => box.scrollWidth <= box.clientWidth")
