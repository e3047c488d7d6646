// Handles keys, focus and scrolling on approval cards.
import { byId, on } from "./page.js";
import { clearProblem, showProblem } from "./problems.js";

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

// An edit is never out of sight: its editor stays open until the edit is sent or discarded.
function keepEditsInView() {
  const isChanged = (field) => field.value !== field.defaultValue.replace(/\r\n?/g, "\n");
  on("click", (event) => {
    const editor = event.target.closest(".editor[open] > summary")?.parentElement;
    if (!editor || ![...editor.querySelectorAll("textarea")].some(isChanged)) return;
    event.preventDefault();
    showProblem("Allow this edit, or discard it.", editor.querySelector("[type=reset]"));
  });
  on("reset", ({ target }) => {
    const editor = target.closest(".editor");
    if (!editor) return;
    clearProblem(editor);
    editor.open = false;
    editor.querySelector("summary").focus();
    // The fields get their first values back after this event. Drafts and rules then follow them.
    const announce = (field) => field.dispatchEvent(new Event("input", { bubbles: true }));
    setTimeout(() => editor.querySelectorAll("textarea").forEach(announce));
  });
}

// The button under a backtest saves what was tried, so any change removes it until the next one.
function repeatBacktests() {
  on("input", ({ target }) => {
    const always = target.closest(".extras")?.querySelector(".always");
    always?.querySelector(".tried form")?.remove();
    if (always?.open && target.closest(".editor")) always.querySelector(".trial").dispatchEvent(new Event("input"));
  });
}

export function setUpCards() {
  keepFocus();
  keepEditsInView();
  repeatBacktests();
  on("keydown", (event) => {
    if (event.key === "Enter" && event.target.matches(".card :is(input, select)")) event.preventDefault();
  });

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
