// Keeps what has been typed into a card, such as an answer, a note or an edit, until it is answered.
import { draftKeys, loadDraft, saveDraft } from "./drafts.js";
import { on } from "./page.js";

const CARD = ".card[id]";
// A review's ticks are left out, since some of its files may not be listed again after a reload.
const FIELD = `${CARD} :is(textarea, select, input:not([type=hidden], [type=submit], .choose *))[name]`;
const KEEP_MS = 30 * 24 * 3600 * 1000; // A card may be answered elsewhere, and never be seen here again.

const keyOf = (id) => `card:${id}`;
const load = (key) => JSON.parse(loadDraft(key) || '{"fields": {}}');
const propertyOf = (field) => (field.type === "checkbox" ? "checked" : "value");

function isChanged(field) {
  if (field.type === "checkbox") return field.checked !== field.defaultChecked;
  if (!field.options) return field.value !== field.defaultValue.replace(/\r\n?/g, "\n");
  return field.selectedIndex !== Math.max([...field.options].findIndex((each) => each.defaultSelected), 0);
}

function save(field) {
  const key = keyOf(field.closest(CARD).id);
  const { fields } = load(key);
  if (isChanged(field)) fields[field.name] = field[propertyOf(field)];
  else delete fields[field.name];
  saveDraft(key, Object.keys(fields).length ? JSON.stringify({ at: Date.now(), fields }) : "", field);
}

function restore(card) {
  const { fields } = load(keyOf(card.id));
  for (const field of card.querySelectorAll(FIELD)) {
    if (!Object.hasOwn(fields, field.name)) continue;
    field[propertyOf(field)] = fields[field.name];
    field.closest("details")?.toggleAttribute("open", true); // An edit must not be out of sight.
    field.dispatchEvent(new Event("input", { bubbles: true }));
  }
}

export function setUpCardDrafts() {
  for (const key of draftKeys()) {
    if (key.startsWith("card:") && load(key).at < Date.now() - KEEP_MS) saveDraft(key, "");
  }

  on("input", ({ target }) => {
    if (target.matches(FIELD) && !target.matches("[type=password], [data-secret]")) save(target);
  });
  on("htmx:after:request", ({ detail: { ctx } }) => {
    const card = ctx.sourceElement.closest(CARD);
    if (card && ctx.hx.trigger === "answered") saveDraft(keyOf(card.id), "");
  });

  const seen = new WeakSet();
  on("htmx:after:process", ({ target }) => {
    const found = (selector) => [target, ...target.querySelectorAll(selector)].filter((each) => each.matches(selector));
    for (const card of found(CARD).filter((each) => !seen.has(each))) {
      seen.add(card);
      restore(card);
    }
    for (const record of found("[id^=record-]")) saveDraft(keyOf(record.id.replace("record-", "")), "");
  });
}
