// Defines <tex-math>, which typesets a formula with KaTeX. http/markdown/maths.py writes the element.
// KaTeX is loaded only by a page that has a formula.
import { create } from "./page.js";

const MAX_FRAME_MS = 30;
const MAX_TEX_CHARS = 5000;
const MAX_HTML_CHARS = 1_000_000;
// KaTeX limits how often macros expand, but a macro that doubles its argument still hangs the tab.
const MACRO_DEFINITION = /\\(?:[gex]?def|(?:future)?let|(?:new|renew|provide)command)(?![a-zA-Z])/;
// Its internal macros, whose names contain @, can do the same.
const INTERNAL_MACRO = /\\[a-zA-Z]*@/;
// KaTeX allocates as many columns as `alignat` asks for, even if that exhausts the tab's memory.
// So an environment's name must be written plainly, and that number must have one or two digits.
const UNBOUNDED_ENVIRONMENT = /\\begin(?!\s*\{(?!align(?:ed)?at)[a-zA-Z]+\*?\}|\s*\{[a-z]+\*?\}\s*\{\d\d?\})/;
const OPTIONS = { trust: false, strict: false, maxSize: 20, maxExpand: 1000 };

const waiting = new Set();
let loading;

function loadKatex() {
  const href = new URL("vendor/katex/katex.min.css", import.meta.url);
  const styled = new Promise((onload, onerror) => {
    document.head.append(create("link", { rel: "stylesheet", href, onload, onerror }));
  });
  return Promise.all([styled, import("./vendor/katex/katex.min.js")]);
}

function typeset({ tex, display }) {
  if (tex.length > MAX_TEX_CHARS) throw new Error("It is too long.");
  if (MACRO_DEFINITION.test(tex) || INTERNAL_MACRO.test(tex)) throw new Error("It uses macros of its own.");
  if (UNBOUNDED_ENVIRONMENT.test(tex)) throw new Error("Its environment is malformed, or has too many columns.");
  const html = katex.renderToString(tex, { ...OPTIONS, displayMode: display !== undefined });
  if (html.length > MAX_HTML_CHARS) throw new Error("It is too large.");

  // The content security policy forbids style attributes, but lets a script set the same styles.
  const formula = create("span", { className: "typeset", innerHTML: html.replaceAll(' style="', ' data-style="') });
  for (const part of formula.querySelectorAll("[data-style]")) part.style.cssText = part.dataset.style;
  if (display !== undefined) formula.tabIndex = 0; // A wide formula scrolls, also by keyboard.
  return formula;
}

function contentOf(formula) {
  try {
    return formula.tex ? typeset(formula) : formula.source;
  } catch (error) {
    const title = `This formula could not be typeset. ${error.rawMessage ?? error.message}`;
    return create("span", { textContent: formula.source, title });
  }
}

// Works for a part of each frame, so that the page stays usable under thousands of formulas.
function typesetWaiting() {
  const deadline = performance.now() + MAX_FRAME_MS;
  for (const element of waiting) {
    if (performance.now() > deadline) return requestAnimationFrame(typesetWaiting);
    waiting.delete(element);
    if (element.isConnected) element.replaceChildren(contentOf(element.dataset));
  }
}

class TexMath extends HTMLElement {
  static observedAttributes = ["data-source"];

  attributeChangedCallback(_name, before, now) {
    if (before === now) return;
    loading ??= loadKatex();
    if (!waiting.size) loading.then(() => requestAnimationFrame(typesetWaiting));
    waiting.add(this);
  }
}

export function setUpMaths() {
  // A streaming reply is morphed many times, which must leave finished formulas alone.
  htmx.config.morphSkipChildren += ", tex-math";
  customElements.define("tex-math", TexMath);
}
