// The Copy buttons of replies, code blocks and artifacts.
import { create, on } from "./page.js";

const COPIED_MS = 1500;

export function setUpCopying() {
  on("click", async ({ target }) => {
    if (!target.matches(".copy")) return;
    const { content } = target.dataset;
    await navigator.clipboard.writeText(content ? JSON.parse(content) : target.nextElementSibling.textContent);
    const label = (target.dataset.label ??= target.textContent);
    target.textContent = "Copied";
    setTimeout(() => (target.textContent = label), COPIED_MS);
  });
}

export function addCopyButtons() {
  // Browsers offer the clipboard only over HTTPS or on loopback.
  if (!navigator.clipboard) return document.querySelectorAll(".copy").forEach((button) => button.remove());
  for (const block of document.querySelectorAll(".reply .prose pre:not(:has(.copy))")) {
    block.prepend(create("button", { className: "copy", textContent: "Copy" }));
  }
}
