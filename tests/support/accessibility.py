"""Checks a page with axe-core, at a desktop's and a phone's size, in both themes."""

import os
import re
from functools import cache
from pathlib import Path

from support.waiting import skip_as_missing

AXE = Path(__file__).parent / "npm/node_modules/axe-core/axe.min.js"
SIZES = {"desktop": (1280, 800), "phone": (390, 844)}
# A theme changes only colours, so the other rules need not run twice.
THEMES = {"dark": {"runOnly": ["color-contrast", "link-in-text-block"]}, "light": {}}
NARROWEST = (360, 800)
TALLEST_SCREENSHOT = 6000

VIOLATIONS = """async (options) => {
    document.getAnimations().forEach((animation) => animation.cancel());
    // On a phone, an open panel or menu hides the main content, with its landmark and heading.
    const main = document.querySelector("main");
    const enabled = !main || getComputedStyle(main).visibility !== "hidden";
    const rules = { "landmark-one-main": { enabled }, "page-has-heading-one": { enabled } };
    const settings = { iframes: false, resultTypes: ["violations"], rules, ...options };
    const { violations } = await axe.run(settings);
    return violations.map(({ id, nodes }) => `${id}: ${nodes[0].html} ${nodes[0].failureSummary}`);
}"""
SCROLLERS = "[...document.querySelectorAll('html, #sidebar, .scroller, #panel, #panel .content')]"
IS_TOO_WIDE = f"{SCROLLERS}.some((box) => box.scrollWidth > box.clientWidth)"
HIDDEN_HEIGHT = f"Math.max(...{SCROLLERS}.map((box) => box.scrollHeight - box.clientHeight))"


@cache
def _axe_source():
    if not AXE.exists():
        skip_as_missing("axe-core")
    return AXE.read_text()


def _resize(page, width, height):
    page.set_viewport_size({"width": width, "height": height})


def accessibility_faults(page, name):
    """Return the faults of what the page shows now. With SCREENSHOTS set, also save pictures."""
    if not page.evaluate("'axe' in window"):
        page.evaluate(_axe_source())
    original, faults = page.viewport_size, {}
    for size, (width, height) in SIZES.items():
        _resize(page, width, height)
        for theme, options in THEMES.items():
            page.emulate_media(color_scheme=theme)
            for violation in page.evaluate(VIOLATIONS, options):
                faults.setdefault(violation, f"{name}, {size}, {theme}")
            _save_screenshot(page, f"{name}-{size}-{theme}")
        if page.evaluate(IS_TOO_WIDE):
            faults[f"It scrolls sideways at {width} pixels."] = name
        if os.environ.get("SCREENSHOTS") and (hidden := page.evaluate(HIDDEN_HEIGHT)):
            _resize(page, width, min(height + hidden, TALLEST_SCREENSHOT))
            _save_screenshot(page, f"{name}-{size}-whole")

    _resize(page, *NARROWEST)
    if page.evaluate(IS_TOO_WIDE):
        faults[f"It scrolls sideways at {NARROWEST[0]} pixels."] = name
    page.set_viewport_size(original)
    return [f"{where}: {fault}" for fault, where in faults.items()]


def check_accessibility(page, name):
    faults = accessibility_faults(page, name)
    assert not faults, "\n".join(faults)


def _save_screenshot(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        path = Path(folder, re.sub(r"\W+", "-", name.lower()) + ".png")
        page.screenshot(path=path, caret="initial")  # To hide it, Playwright would add styles.
