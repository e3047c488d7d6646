// Handles keys, focus and scrolling on approval cards.
import { byId, on } from "./page.js";

// Moves the keyboard focus elsewhere when the card that had it is answered and removed.
function keepFocus() {
  const pressed = new WeakMap();
  const remember = ({ target, submitter }) => {
    if (target.closest(".card") && submitter?.matches(":focus-visible")) pressed.set(target, submitter);
  };
  document.addEventListener("submit", remember, { capture: true });

  on("htmx:finally:request", ({ detail: { ctx } }) => {
    const button = pressed.get(ctx.sourceElement);
    if (!pressed.delete(ctx.sourceElement)) return;
    if (document.activeElement !== document.body && document.activeElement !== button) return;
    if (!ctx.response?.raw.ok) return setTimeout(() => button.focus()); // Wait until it is enabled again.
    const targets = [byId("composer")?.elements.text, byId("scroller"), byId("inbox-heading")];
    targets.find((target) => target?.offsetParent)?.focus({ preventScroll: true });
  });
}

export function setUpCards() {
  keepFocus();
  on("keydown", (event) => {
    if (event.key === "Enter" && event.target.matches(".card :is(input, select)")) event.preventDefault();
  });

  // The button saves the rules that were backtested, so an edit removes it until the next backtest.
  on("input", ({ target }) => target.closest(".trial")?.nextElementSibling.querySelector("form")?.remove());

  const show = (part) => part?.closest?.(".more[open]")?.scrollIntoView({ block: "nearest" });
  document.addEventListener("toggle", ({ target }) => show(target), { capture: true });
  on("htmx:finally:request", ({ detail: { ctx } }) => {
    if (ctx.sourceEvent?.type !== "toggle") return;
    show(ctx.sourceElement);
    // On a small screen the whole section may not fit.
    const saveButton = ctx.sourceElement.closest(".more[open]")?.querySelector(".tried .actions");
    saveButton?.scrollIntoView({ block: "nearest" });
  });
}
