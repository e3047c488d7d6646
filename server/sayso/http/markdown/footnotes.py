"""Footnotes, as GitHub writes them. Their ids are numbers, never the model's labels."""

import re

from markdown_it import MarkdownIt
from markdown_it.rules_core import StateCore
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token
from mdit_py_plugins.footnote import footnote_plugin

_OVERLONG_LABEL = re.compile(r"\[\^[^ \n\]]{100}")


def footnotes_plugin(parser: MarkdownIt) -> None:
    parser.use(footnote_plugin, inline=False)
    parser.inline.ruler.before("footnote_ref", "overlong_label", _skip_overlong_label)
    parser.core.ruler.before("footnote_tail", "keep_unused_footnotes", _keep_unused)


def _skip_overlong_label(state: StateInline, silent: bool) -> bool:
    """Keep the plugin from reading to the end of the text at each `[^` that is never closed."""
    if not _OVERLONG_LABEL.match(state.src, state.pos, state.posMax):
        return False
    if not silent:
        state.append_pending("[")
    state.pos += 1
    return True


def _keep_unused(state: StateCore) -> None:
    """Show as text the notes that the plugin would drop: uncited, repeated and nested ones."""
    if not state.env.get("footnotes", {}).get("refs"):
        return
    cited = {
        token.meta["label"]
        for block in state.tokens
        for token in block.children or ()
        if token.type == "footnote_ref"
    }
    tokens = []
    are_used: list[bool] = []  # One entry for each note that is open.
    prefix = ""
    for token in state.tokens:
        if token.type == "footnote_reference_open":
            label = token.meta["label"]
            are_used.append(label in cited and not any(are_used))
            cited.discard(label)
            if not are_used[-1]:
                prefix += f"[^{label}]: "
                continue
        elif token.type == "footnote_reference_close" and not are_used.pop():
            continue
        elif prefix and token.children:
            token.children.insert(0, Token("text", "", 0, content=prefix))
            prefix = ""
        tokens.append(token)
    state.tokens = tokens
