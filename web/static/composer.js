// Runs the message composer: its keys, its saved draft and its sending.
import { setUpAttachments } from "./attachments.js";
import { setUpCompletion } from "./completion.js";
import { loadAttachments, loadDraft, saveAttachments, saveDraft } from "./drafts.js";
import { byId } from "./page.js";

export function setUpComposer(form) {
  const { text, key } = form.elements;
  const isHome = form.dataset.draft === "new";
  let draft = `draft:${form.dataset.draft}`;
  // Each message has an idempotency key, so that a retry after a lost response cannot send it twice.
  const renewKey = () => (key.value = crypto.getRandomValues(new Uint32Array(4)).join("-"));
  const save = (field) => {
    renewKey();
    saveDraft(draft, text.value, field);
  };
  const attachments = setUpAttachments(form, (control) => {
    renewKey();
    saveAttachments(draft, attachments.all(), control);
  });
  const isEmpty = () => !text.value.trim() && !attachments.all().length;
  text.value ||= loadDraft(draft);
  save();
  // A message that is edited in a branch comes with its attachments.
  if (attachments.all().length) saveAttachments(draft, attachments.all());
  else loadAttachments(draft).then((stored) => stored.length && attachments.set([...stored, ...attachments.all()]));
  if (new URLSearchParams(location.search).has("redo")) history.replaceState(null, "", location.pathname);

  form.addEventListener("input", () => save(text));
  setUpCompletion(form);
  text.addEventListener("keydown", (event) => {
    // Safari ends a composition before it reports the key, and marks that with code 229.
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.keyCode === 229) return;
    event.preventDefault();
    if (!event.repeat) form.requestSubmit(event.altKey ? byId("queue") : null);
  });

  // The box empties at once, so that what is typed next is a message of its own.
  const inFlight = new Map();
  let restored = "";
  form.addEventListener("htmx:config:request", (event) => {
    if (event.target !== form) return;
    // On the home page, a second message would start a second conversation.
    if (isEmpty() || (isHome && inFlight.size)) return event.preventDefault();
    inFlight.set(event.detail.ctx, { text: text.value, key: key.value, files: attachments.all() });
    if (document.activeElement.matches("#stop-and-send, #queue")) text.focus();
    text.value = restored = "";
    attachments.set([]);
    save();
  });

  // Puts a message that failed to send back in the box, ahead of what was typed since.
  const restore = (sent) => {
    const wasEmpty = isEmpty();
    const earlier = text.value.startsWith(restored) ? restored : "";
    const typed = text.value.slice(earlier.length).replace(/^\n/, "");
    restored = [earlier, sent.text].filter(Boolean).join("\n");
    text.value = [restored, typed].filter(Boolean).join("\n");
    attachments.set([...sent.files, ...attachments.all()]);
    save();
    if (wasEmpty) key.value = sent.key;
  };
  const moveDraft = (id) => {
    saveDraft(draft, "");
    saveAttachments(draft, []);
    draft = `draft:${id}`;
    save();
    saveAttachments(draft, attachments.all());
    addEventListener("pageshow", () => location.reload()); // Back may restore this page from the cache.
  };
  form.addEventListener("htmx:finally:request", ({ detail: { ctx } }) => {
    const sent = inFlight.get(ctx);
    if (!sent) return;
    if (ctx.hx?.redirect?.startsWith("/conversations/")) return moveDraft(ctx.hx.redirect.split("/").pop());
    inFlight.delete(ctx);
    if (ctx.response?.raw.ok) byId("latest")?.click();
    else restore(sent);
  });
}
