// Runs the inbox page.
import { byId } from "./page.js";

const SETTLE_MS = 600;

// A card that has just slid under the pointer must not take a click that was meant for another.
function blockClicksAfterShift(inbox) {
  let tops = new Map();
  let timer;
  inbox.addEventListener("htmx:before:swap", ({ target }) => {
    if (target !== inbox) return;
    tops = new Map([...inbox.querySelectorAll(".card")].map((card) => [card, card.getBoundingClientRect().top]));
  });
  inbox.addEventListener("htmx:before:settle", ({ target }) => {
    const hasMoved = ([card, top]) => card.isConnected && card.getBoundingClientRect().top !== top;
    if (target !== inbox || ![...tops].some(hasMoved)) return;
    inbox.classList.add("shifted");
    clearTimeout(timer);
    timer = setTimeout(() => inbox.classList.remove("shifted"), SETTLE_MS);
  });
}

// An outcome is much shorter than its card, so it could end up above the view.
function revealOutcomes(inbox) {
  let letter;
  inbox.addEventListener("answered", ({ target }) => (letter = target.closest(".letter")));
  inbox.addEventListener("htmx:before:settle", () => {
    if (!letter?.querySelector(".outcome")) return;
    letter.scrollIntoView({ block: "nearest" });
    letter = null;
  });
}

export function setUpInbox(inbox) {
  revealOutcomes(inbox);
  blockClicksAfterShift(inbox);
  // The server sends an outcome only for a card that the page names.
  inbox.addEventListener("click", ({ target }) => {
    if (target.id !== "clear-answered") return;
    for (const name of inbox.querySelectorAll(".letter:has(.outcome) > [name=shown]")) name.remove();
    inbox.dispatchEvent(new Event("refresh"));
    byId("inbox-heading").focus({ preventScroll: true });
  });
}
