// Protects the edits in a form that has `data-guard`: it says that they are unsaved, asks before
// they are lost, and keeps them when the server sends the form's fields again.
import { on } from "./page.js";

const DISCARD = "You have changes that are not saved. Discard them?";

const fieldsOf = (form) => [...form.querySelectorAll("[name]:is(input, select, textarea):not([type=hidden])")];
const isTick = (field) => field.type === "checkbox" || field.type === "radio";
const keyOf = (field) => (isTick(field) ? `${field.name}=${field.value}` : field.name);
const valueOf = (field) => (isTick(field) ? field.checked : field.value);

// Returns the value that the server last sent for a field.
function savedValueOf(field) {
  if (isTick(field)) return field.defaultChecked;
  if (!field.options) return field.defaultValue;
  return ([...field.options].find((option) => option.defaultSelected) ?? field.options[0])?.value;
}

const readAll = (form, read) => new Map(fieldsOf(form).map((field) => [keyOf(field), read(field)]));
const isEdited = (field) => valueOf(field) !== savedValueOf(field);
const hasEdits = (form) => fieldsOf(form).some(isEdited);

// For each form, the keys of the fields that were changed elsewhere while they had an edit here.
const contested = new WeakMap();

function describeConflict(field) {
  const name = field.ariaLabel ?? [...field.labels[0].childNodes].find((node) => node.textContent.trim()).textContent;
  const saved = savedValueOf(field);
  const option = [...(field.options ?? [])].find(({ value }) => value === saved);
  const text = isTick(field) ? (saved ? "on" : "off") : (option?.text ?? saved);
  const value = text ? `“${text.length > 200 ? `${text.slice(0, 200)}…` : text}”` : "nothing";
  return `“${name.trim()}” was changed elsewhere, to ${value}.`;
}

function showState(form, wasSaved) {
  const conflicts = fieldsOf(form).filter((field) => isEdited(field) && contested.get(form)?.has(keyOf(field)));
  contested.set(form, new Set(conflicts.map(keyOf)));
  const warnings = conflicts.map(describeConflict);
  if (warnings.length) form.setAttribute("hx-confirm", `${warnings.join(" ")} Replace that with your change?`);
  else form.removeAttribute("hx-confirm");

  const note = form.querySelector(".save-state");
  const text = hasEdits(form) ? ["You have unsaved changes.", ...warnings].join(" ") : wasSaved ? "Saved." : "";
  if (note && note.textContent !== text) note.textContent = text;
  note?.classList.toggle("notice", hasEdits(form));
}

// Returns a function that, after a swap, gives each field its edit, or else the server's new value.
// After a save, `sent` has the values that were sent, and only what was typed since is an edit.
function holdEdits(form, sent) {
  const before = sent ?? readAll(form, savedValueOf);
  const typed = readAll(form, valueOf);
  return () => {
    const conflicts = new Set(contested.get(form));
    let isChanged = false;
    for (const field of fieldsOf(form)) {
      const key = keyOf(field);
      const hasEdit = typed.get(key) !== before.get(key);
      const value = hasEdit ? typed.get(key) : savedValueOf(field);
      if (valueOf(field) !== value) field[isTick(field) ? "checked" : "value"] = value;
      if (savedValueOf(field) === before.get(key)) continue;
      isChanged = true;
      if (hasEdit) conflicts.add(key);
    }
    contested.set(form, sent ? new Set() : conflicts);
    if (sent || isChanged) showState(form, Boolean(sent));
  };
}

export const hasUnsavedEdits = (root) => [...root.querySelectorAll("form[data-guard]")].some(hasEdits);

// Whether the user agrees to lose the edits inside this element, if it has any.
export const mayDiscard = (root) => !hasUnsavedEdits(root) || confirm(DISCARD);

export function guardUnsavedEdits() {
  on("input", ({ target: { form } }) => {
    if (form?.matches("[data-guard]")) showState(form);
    else form?.querySelector(".done")?.remove();
  });
  addEventListener("beforeunload", (event) => {
    if (hasUnsavedEdits(document)) event.preventDefault();
  });

  const sent = new WeakMap();
  on("htmx:config:request", ({ target, detail: { ctx } }) => {
    if (target.matches?.("form[data-guard]")) sent.set(ctx, readAll(target, valueOf));
  });

  const restorers = new WeakMap();
  on("htmx:before:swap", ({ detail: { ctx, tasks } }) => {
    for (const task of tasks) {
      const isSwapped = task.swapSpec.style !== "none" && task.target?.matches?.("[data-live]");
      const form = isSwapped && task.target.closest("form[data-guard]");
      if (form) restorers.set(task, holdEdits(form, sent.get(ctx)));
    }
  });
  on("htmx:before:settle", ({ detail: { task } }) => restorers.get(task)?.());

  // A form that has done its job must not keep a password or a name that has been used.
  on("htmx:after:request", ({ target, detail: { ctx } }) => {
    if (target.matches?.("form[data-reset]") && ctx.response.raw.ok) target.reset();
  });
}
