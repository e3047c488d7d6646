// Completes a slash command at the start of a message, and an @path anywhere in it.
import { byId, create } from "./page.js";
import { fetchWithKey } from "./session.js";

const TYPED = /^\s*(\/[^\s/]*)$|(?:^|[\s(])(@"[^"\n]*(?:\/")?|@[^\s"]*)$/;
const DELAY_MS = 60;

function option({ text, argument_hint, description }, index) {
  const item = create("li", { id: `completion-${index}`, role: "option" });
  item.dataset.text = text;
  item.append(create("span", { className: "name", textContent: text }));
  if (argument_hint) item.append(" ", create("span", { className: "muted", textContent: argument_hint }));
  if (description) item.append(" ", create("span", { className: "muted about", textContent: description }));
  return item;
}

// Enter takes the selected suggestion. A message may end in "@ann" or "@src/", so a loose match or a
// folder's first entry is not selected.
function isStartOf(typed, suggestion) {
  const [start, whole] = [typed, suggestion].map((each) => each.slice(1).replaceAll('"', "").toLowerCase());
  return !start.endsWith("/") && ["/", ":"].some((mark) => `/${whole}`.includes(mark + start));
}

export function setUpCompletion(form) {
  const { text, project } = form.elements;
  const list = byId("completions");
  const status = byId("completion-status");
  let shownFor; // What had been typed when the list was asked for.
  let timer;
  let latest = 0;
  let takesFirst = false; // Tab was pressed while the list was out of date.

  const typed = () => {
    const found = text.value.slice(Math.max(text.selectionEnd - 500, 0), text.selectionEnd).match(TYPED);
    return text.selectionStart === text.selectionEnd ? (found?.[1] ?? found?.[2]) : undefined;
  };
  const selected = () => list.querySelector("[aria-selected=true]");
  const select = (item) => {
    selected()?.removeAttribute("aria-selected");
    if (!item) return text.removeAttribute("aria-activedescendant");
    item.ariaSelected = "true";
    item.scrollIntoView({ block: "nearest" });
    text.setAttribute("aria-activedescendant", item.id);
  };
  const show = (items) => {
    list.replaceChildren(...items.map(option));
    list.hidden = !items.length;
    list.classList.toggle("below", form.getBoundingClientRect().top < innerHeight / 2 - form.offsetHeight);
    status.textContent = items.length ? `Suggestions: ${items.length}. Tab takes one, and Escape closes them.` : "";
    select(items.length && isStartOf(shownFor, items[0].text) ? list.firstElementChild : null);
  };
  const close = () => {
    clearTimeout(timer);
    latest += 1;
    takesFirst = false;
    show([]);
  };

  const load = async (q) => {
    const number = (latest += 1);
    const place = project ? { project_id: project.value } : { conversation_id: form.dataset.draft };
    // Completion is a convenience. If it fails, the message can still be typed and sent.
    const { items = [] } = await fetchWithKey(`/api/completions?${new URLSearchParams({ q, ...place })}`)
      .then((response) => response.json())
      .catch(() => ({}));
    if (number !== latest || q !== typed()) return;
    shownFor = q;
    show(items);
    if (takesFirst && items.length) accept(list.firstElementChild);
  };
  const refresh = () => {
    const q = typed();
    clearTimeout(timer);
    takesFirst = false;
    if (q) timer = setTimeout(load, DELAY_MS, q);
    else close();
  };

  const accept = (item) => {
    const chosen = item.dataset.text;
    const end = text.selectionEnd;
    const start = end - (typed()?.length ?? 0);
    const rest = text.value.slice(end).match(/^\S* ?/)[0];
    const isFolder = /\/"?$/.test(chosen);
    close();
    text.setRangeText(isFolder ? chosen : `${chosen} `, start, end + rest.length, "end");
    if (isFolder && rest.endsWith(" ")) text.setRangeText(" ", text.selectionEnd, text.selectionEnd, "start");
    text.dispatchEvent(new Event("input", { bubbles: true }));
  };

  // This runs before the composer's own listener, for which Enter sends.
  text.addEventListener("keydown", (event) => {
    const { key } = event;
    const hasModifier = event.shiftKey || event.altKey || event.ctrlKey || event.metaKey;
    if (list.hidden || hasModifier || event.isComposing || event.keyCode === 229) return;
    const item = selected();
    const isCurrent = shownFor === typed();
    if (key === "ArrowDown") select(item?.nextElementSibling ?? list.firstElementChild);
    else if (key === "ArrowUp") select(item?.previousElementSibling ?? list.lastElementChild);
    else if (key === "Escape") close();
    else if (key === "Tab" && !isCurrent) takesFirst = true;
    else if (key === "Tab") accept(item ?? list.firstElementChild);
    else if (key === "Enter" && item && isCurrent && item.dataset.text !== shownFor) accept(item);
    else return;
    event.preventDefault();
    event.stopImmediatePropagation();
  });
  text.addEventListener("input", refresh);
  text.addEventListener("blur", close);
  text.addEventListener("click", close);
  text.addEventListener("keyup", ({ key }) => /^(ArrowLeft|ArrowRight|Home|End)$/.test(key) && close());
  form.addEventListener("submit", close);
  list.addEventListener("mousedown", (event) => event.preventDefault()); // The box keeps the focus.
  list.addEventListener("click", ({ target }) => {
    const item = target.closest("[role=option]");
    if (item) accept(item);
  });
}
