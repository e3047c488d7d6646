// Comments on the lines of Changes. Drafts are kept in the browser until they are sent as one message.
import { loadDraft, saveDraft } from "./drafts.js";
import { byId, create } from "./page.js";

const LINE = ".added, .removed, .same";
const QUOTED_CHARS = 200;

const randomId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
const nameOf = ({ path, line, side }) => (line ? `${path}, ${side === "old" ? "removed " : ""}line ${line}` : path);

function placeOf(row) {
  const side = row.matches(".removed") ? "old" : "new";
  return { line: Number(row.dataset.line), side, quote: [...row.textContent].slice(1, QUOTED_CHARS + 1).join("") };
}

// A line keeps its comment when it moves, so the nearest one with the same text is chosen.
function findLine(lines, draft) {
  const distance = (row) => Math.abs(row.dataset.line - draft.line);
  const matches = [...lines.querySelectorAll(LINE)].filter((row) => {
    const { side, quote } = placeOf(row);
    return side === draft.side && quote === draft.quote;
  });
  return matches.sort((one, other) => distance(one) - distance(other))[0];
}

export function setUpComments(root) {
  const form = byId("comments");
  const hint = byId("comment-hint");
  const storageKey = `comments:${root.dataset.conversation}`;
  // Another tab may have added drafts, so every change starts from what is stored.
  const load = () => JSON.parse(loadDraft(storageKey) || "{}");
  const change = (edit, field) => {
    const drafts = load();
    edit(drafts);
    saveDraft(storageKey, Object.keys(drafts).length ? JSON.stringify(drafts) : "", field);
    showList();
  };
  const remove = (id) => {
    const box = root.querySelector(`.comment[data-id="${id}"]`);
    (box?.closest(".lines") ?? root.querySelector(".content")).focus({ preventScroll: true });
    box?.remove();
    change((drafts) => delete drafts[id]);
  };

  const showList = () => {
    const drafts = Object.entries(load());
    const value = JSON.stringify(drafts.map(([, draft]) => draft));
    // The key makes a retry after a lost response harmless.
    if (form.elements.comments.value !== value) form.elements.key.value = randomId();
    form.elements.comments.value = value;
    form.hidden = !drafts.length;
    hint.hidden = !form.hidden;
    form.querySelector("summary").textContent = `${drafts.length} comment${drafts.length === 1 ? "" : "s"}, not sent yet`;
    form.querySelector("ul").replaceChildren(...drafts.map(([id, draft]) => {
      const item = create("li");
      const button = create("button", { type: "button", className: "link", textContent: "Remove" });
      button.addEventListener("click", () => remove(id));
      item.append(create("code", { textContent: nameOf(draft) }), create("span", { textContent: draft.text }), button);
      return item;
    }));
  };

  const commentBox = (id, draft) => {
    const box = byId("comment-box").content.firstElementChild.cloneNode(true);
    const input = Object.assign(box.querySelector("textarea"), { value: draft.text, ariaLabel: `Comment on ${nameOf(draft)}` });
    box.dataset.id = id;
    input.addEventListener("input", () => change((drafts) => {
      if (input.value.trim()) drafts[id] = { ...draft, text: input.value };
      else delete drafts[id];
    }, input));
    input.addEventListener("keydown", (event) => {
      if (event.key !== "Escape") return;
      event.stopPropagation(); // It leaves the comment, and not the panel.
      const row = box.previousElementSibling;
      if (!input.value.trim()) remove(id);
      if (row?.matches(LINE)) focusLine(row);
      else box.closest(".lines")?.focus();
    });
    box.querySelector("button").addEventListener("click", () => remove(id));
    return box;
  };

  const begin = (lines, row) => {
    for (const input of root.querySelectorAll(".comment textarea")) if (!input.value) input.parentElement.remove();
    let box = row?.nextElementSibling;
    if (!box?.matches(".comment")) {
      const path = decodeURIComponent(lines.parentElement.dataset.path);
      box = commentBox(randomId(), { path, ...(row && placeOf(row)), text: "" });
      if (row) row.after(box);
      else lines.prepend(box);
    }
    box.querySelector("textarea").focus();
  };
  const focusLine = (row) => Object.assign(row, { tabIndex: -1 }).focus();

  root.addEventListener("click", ({ target }) => {
    const lines = target.closest("details")?.querySelector(".lines");
    const row = target.closest(LINE);
    if (target.matches(".comment-on-file")) begin(lines);
    else if (row && getSelection().isCollapsed) begin(lines, row);
  });
  root.addEventListener("keydown", (event) => {
    const { key, target } = event;
    if (!target.matches(`.lines, ${LINE}`)) return;
    const lines = target.closest(".lines");
    const rows = [...lines.querySelectorAll(LINE)];
    const next = rows[rows.indexOf(target) + { ArrowDown: 1, ArrowUp: -1 }[key]];
    if (key === "Enter" && target !== lines) begin(lines, target);
    else if (next) focusLine(next);
    else return;
    event.preventDefault();
  });

  let sent = {};
  form.addEventListener("submit", () => {
    showList();
    sent = load();
  }, true);
  form.addEventListener("htmx:finally:request", ({ detail: { ctx } }) => {
    if (!ctx.response?.raw.ok) return;
    const drafts = load(); // One that was edited on the way stays.
    for (const id in sent) if (drafts[id]?.text === sent[id].text) remove(id);
    hint.textContent = "Your comments have been sent.";
    byId("latest")?.click();
  });
  showList();

  const showIn = (lines, path) => {
    for (const [id, draft] of Object.entries(load())) {
      if (draft.path !== path) continue;
      const row = draft.line && findLine(lines, draft);
      if (row) {
        change((drafts) => (drafts[id] = Object.assign(draft, placeOf(row))));
        row.after(commentBox(id, draft));
        continue;
      }
      const box = commentBox(id, draft);
      const textContent = `Line ${draft.line} is no longer in this diff: ${draft.quote}`;
      Object.assign(box.querySelector("p"), { textContent, hidden: !draft.line });
      lines.prepend(box);
    }
  };
  return { showIn };
}
