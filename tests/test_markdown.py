"""How a model's Markdown becomes HTML."""
# ruff: noqa: RUF001

import pytest
from bs4 import BeautifulSoup

from sayso.http.markdown.renderer import Markdown

markdown = Markdown()


def render(text, *id):
    return BeautifulSoup(markdown(text, *id), "lxml")


def texts(page, selector):
    return [each.get_text().strip() for each in page.select(selector)]


@pytest.mark.parametrize(
    ("text", "inline", "displayed"),
    [
        ("So $a*b*c$ and $x_1 + y_1$.", ["a*b*c", "x_1 + y_1"], []),
        (r"Both \(a \\ b\) and \( f(x) \).", [r"a \\ b", "f(x)"], []),
        (r"The $n$th, 5$\times$3, $\mu$m, $ x^2 $", ["n", r"\times", r"\mu", "x^2"], []),
        ("$2x + 1$, $2 + 2$, $1/2$, $[0, 1)$", ["2x + 1", "2 + 2", "1/2", "[0, 1)"], []),
        (r"It costs $5, so $p = \$5$.", [r"p = \$5"], []),
        ("面積は$a*b$です。", ["a*b"], []),
        ('$a<b>"c"$', ['a<b>"c"'], []),
        (r"First $$a*b*c$$ then \[x_1\].", [], ["a*b*c", "x_1"]),
        ("So:\n$$\na \\\\ b\n=\n- c\n$$\nDone.", [], ["a \\\\ b\n=\n- c"]),
        ("So:\r\n\\[\r\nx\r\n\\]\r\n", [], ["x"]),
        ("1. Step\n   $$\n   x\n   $$\n> \\[\n> y\n> \\]", [], ["x", "y"]),
        ("$$a$$ and $$b$$", [], ["a", "b"]),
        ("$$\n|x|\n-|-\n$$", [], ["|x|\n-|-"]),
        ("```math\nx^2\n```", [], ["x^2"]),
        ("\\begin{align}\na &= b\n\\end{align}", [], ["\\begin{align}\na &= b\n\\end{align}"]),
        (r"See \[1\] and `$x$`." + "\n\n    $$y$$\n```\n$$z$$\n```", [], []),
    ],
)  # fmt: skip
def test_formulas_reach_the_page_as_they_were_written(text, inline, displayed):
    page = render(text)
    assert [each["data-tex"] for each in page.select("tex-math:not([data-display])")] == inline
    assert [each["data-tex"] for each in page.select("tex-math[data-display]")] == displayed


def test_the_bars_of_a_formula_do_not_split_a_cell_but_those_between_prices_do():
    rows = [("$|x|$", r"$\|v\|$"), ("$P(A | B)$", "b"), ("$5", "$10"), ("$5", "10$"), ("$", "$")]
    table = "| In ($) | Out ($) |\n|-|-|\n" + "".join(f"| {a} | {b} |\n" for a, b in rows)
    page = render(f"{table}\n```\n{table}```")
    assert [tuple(texts(row, "td")) for row in page.select("tbody tr")] == rows
    assert page.pre.get_text() == table


def test_an_escaped_delimiter_in_a_table_starts_no_formula():
    page = render("| a | b |\n|-|-|\n| \\$x|y$ |")
    assert texts(page, "td") == ["$x", "y$"]


def test_a_formula_that_is_still_streaming_shows_as_its_source():
    [formula] = render("So:\n$$\na*b*c\n=").select("tex-math")
    assert (formula["data-tex"], formula.get_text()) == ("", "$$\na*b*c\n=")


@pytest.mark.parametrize(
    "text",
    [
        *("From $5 to $10.", "$5-$10, or $5/$6", "US$5 or CA$7", "5$ or 10$", "5 $ or 10 $"),
        *("$5 or 10$", "$20/month (US$)", "$5k (in US$)", "价格是$5，即5$", "$1,000.00 and $.50"),
        *("Cheap ($), fair ($$), dear ($$$)", "$$ or $$$", "$$ is the id, and $$ stays"),
        *("$HOME/$USER", "$PATH:$HOME", "${A}/${B}", "$1 and $2", "$a and $b"),
        *("2*3*4", "a*b*c", "2**3**4", "(a+b)*(c+d)*e", "2*π*r", "x**n + y**n", "2*-3*.5"),
        *("src/*/a/*/b", "src/**/*.py and lib/**/*.js", "**/*.py", "__init__.py"),
        *(r"a \\ b", r"\\server\share", "main.py, README.md and left-pad@1.2.3"),
    ],
)  # fmt: skip
def test_prices_variables_and_arithmetic_stay_text(text):
    assert markdown(text) == f"<p>{text}</p>\n"


@pytest.mark.parametrize(
    ("text", "html"),
    [
        ("これは**「重要」**です", "これは<strong>「重要」</strong>です"),
        ("**注意：**a と**b。**次", "<strong>注意：</strong>a と<strong>b。</strong>次"),
        ("**테스트(test)**는", "<strong>테스트(test)</strong>는"),
        ("这是**`code`**的~~「旧」~~值", "这是<strong><code>code</code></strong>的<s>「旧」</s>值"),
        ("甲 * 乙 * 丙", "甲 * 乙 * 丙"),
        ("**2*3*4** or *2*3*", "<strong>2*3*4</strong> or <em>2*3</em>"),
        ("*word*s, **A**pple", "<em>word</em>s, <strong>A</strong>pple"),
        ("un**believ**able", "un<strong>believ</strong>able"),
        ("**Total**(net) in **src/**.", "<strong>Total</strong>(net) in <strong>src/</strong>."),
        ("**$5** or **$6**", "<strong>$5</strong> or <strong>$6</strong>"),
        (r"***a*** _b_ \*c\*", "<em><strong>a</strong></em> <em>b</em> *c*"),
    ],
)  # fmt: skip
def test_emphasis_works_beside_any_punctuation(text, html):
    assert markdown(text) == f"<p>{html}</p>\n"


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("See https://example.com/a_b_c.", "https://example.com/a_b_c"),
        ("(https://example.com/a_(b))", "https://example.com/a_(b)"),
        (
            "https://example.com/1/https://example.org/a",
            "https://example.com/1/https://example.org/a",
        ),
        ("At http://localhost:3000/x, now", "http://localhost:3000/x"),
        ("詳細はhttps://example.com/a。次", "https://example.com/a"),
        ("（https://example.com/a）です", "https://example.com/a"),
        ("**https://example.com/a**です", "https://example.com/a"),
        ("https://example.com/aを見て", "https://example.com/a"),
        ("https://example.com/日", "https://example.com/%E6%97%A5"),
        ("https://example.com/a، ثم", "https://example.com/a"),
        ("Try www.example.com/a!", "https://www.example.com/a"),
        ("詳細はwww.example.comです", "https://www.example.com"),
        ("Write to ada@example.com.", "mailto:ada@example.com"),
    ],
)
def test_a_bare_address_becomes_a_link_without_the_punctuation_around_it(text, address):
    page = render(text)
    [link] = page.select("a")
    assert (link["href"], link["target"]) == (address, "_blank")
    assert "noreferrer" in link["rel"]
    assert page.get_text().strip() == text.replace("**", "")


def test_a_long_run_of_addresses_is_cut_between_two_of_them():
    addresses = [f"https://example.com/{number}" for number in range(12)]
    links = [link["href"] for link in render(",".join(addresses)).select("a")]
    assert links == [",".join(addresses[:10]), ",".join(addresses[10:])]


def test_links_lead_neither_into_sayso_nor_to_scripts():
    page = render("[a](/sign-out) [b](//example.com) [c](#main) [d](javascript:x) ![e](x.png)")
    assert page.select("[href], img") == []


def test_tables_are_aligned_and_tasks_are_ticked_without_inline_styles():
    page = render("a|b|c\n:-|:-:|-:\n1|2|3\n\n- [x] Wash\n- [ ] Dry")
    aligned = [texts(page, f"td.align-{side}") for side in ("left", "center", "right")]
    assert aligned == [["1"], ["2"], ["3"]]
    assert [box.has_attr("checked") for box in page.select("input[disabled]")] == [True, False]
    assert texts(page, "li") == ["Wash", "Dry"]
    assert page.select("[style]") == []


def test_footnotes_have_ids_of_their_own_and_none_is_dropped():
    text = "A[^main] b[^main]\n\n[^main]: Cited.\n[^main]: Again.\n[^spare]: Not cited."
    page = render(text, "msg_1")
    ids = {each["id"] for each in page.select("[id]")}
    assert ids == {"fn-msg_1-1", "fnref-msg_1-1", "fnref-msg_1-1:1"}
    assert {link["href"] for link in page.select("a:not([target])")} == {f"#{id}" for id in ids}
    assert texts(page, "li")[0].startswith("Cited.")
    assert texts(page, "body > p")[1:] == ["[^main]: Again.", "[^spare]: Not cited."]


def test_a_block_takes_the_direction_of_most_of_its_words():
    page = render(
        "# שלום\n\nPython هي لغة برمجة `a b c d e f g`\n\nשלום is a Hebrew word.\n\n"
        "- واحد اثنان\n- npm\n\n> ציטוט\n\n```\nשלום\n```"
    )
    directions = [(each.name, each.get("dir")) for each in page.select("body > *")]
    assert directions == [
        *(("h1", "rtl"), ("p", "rtl"), ("p", "ltr")),
        *(("ul", "rtl"), ("blockquote", "rtl"), ("pre", None)),
    ]
