// A card's keys and focus, and the parts of it that open.
import { byId, on } from "./page.js";

// An answered card goes, and would take the keyboard's place in the page with it.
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
    if (!ctx.response?.raw.ok) return setTimeout(() => button.focus()); // once it is enabled again
    const places = [byId("composer")?.elements.text, byId("scroller"), byId("inbox-heading")];
    places.find((place) => place?.offsetParent)?.focus({ preventScroll: true });
  });
}

export function setUpCards() {
  keepFocus();
  on("keydown", (event) => {
    if (event.key === "Enter" && event.target.matches(".card :is(input, select)")) event.preventDefault();
  });

  // The button saves the rules that were tried, so it goes until the edited ones have been.
  on("input", ({ target }) => target.closest(".trial")?.nextElementSibling.querySelector("form")?.remove());

  const show = (part) => part?.closest?.(".more[open]")?.scrollIntoView({ block: "nearest" });
  document.addEventListener("toggle", ({ target }) => show(target), { capture: true });
  on("htmx:finally:request", ({ detail: { ctx } }) => {
    if (ctx.sourceEvent?.type !== "toggle") return;
    show(ctx.sourceElement);
    // On a small screen the whole of it may not fit.
    const saving = ctx.sourceElement.closest(".more[open]")?.querySelector(".tried .actions");
    saving?.scrollIntoView({ block: "nearest" });
  });
}
