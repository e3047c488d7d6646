// Runs the message composer: its keys, its saved draft and its sending.
import { setUpAttachments } from "./attachments.js";
import { setUpCompletion } from "./completion.js";
import { loadAttachments, loadDraft, saveAttachments, saveDraft } from "./drafts.js";
import { setUpChoices } from "./home.js";
import { byId } from "./page.js";
import { showProblem } from "./problems.js";

const UNCONFIRMED = "Sayso had not confirmed this message when the page closed. If it has not arrived, send it again.";

export function setUpComposer(form) {
  const { text, key } = form.elements;
  const isHome = form.dataset.draft === "new";
  const saveChoices = isHome ? setUpChoices(form) : () => {};
  let id = form.dataset.draft;
  const inFlight = new Map();
  let hasStarted = false; // Whether the home page has started its conversation.

  // A message stays in the saved draft until the server has confirmed it.
  const unconfirmed = () => [...inFlight.values()];
  const isEmpty = () => !text.value.trim() && !attachments.all().length;
  const save = (field) => {
    // Each message has an idempotency key, so that a retry after a lost response cannot send it twice.
    key.value = crypto.getRandomValues(new Uint32Array(4)).join("-");
    saveDraft(`draft:${id}`, [...unconfirmed().map((sent) => sent.text), text.value].filter(Boolean).join("\n"), field);
    saveDraft(`sending:${id}`, inFlight.size === 1 && isEmpty() ? unconfirmed()[0].key : "");
    saveChoices(!hasStarted && (inFlight.size > 0 || !isEmpty()));
  };
  const saveWithFiles = (control) => {
    save();
    saveAttachments(`draft:${id}`, [...unconfirmed().flatMap((sent) => sent.files), ...attachments.all()], control);
  };
  const attachments = setUpAttachments(form, saveWithFiles);

  const resume = async () => {
    const [draft, sentKey] = [loadDraft(`draft:${id}`), loadDraft(`sending:${id}`)];
    text.value ||= draft;
    // A message that is edited in a branch comes with its attachments.
    if (attachments.all().length) return saveWithFiles();
    if (text.value) save();
    const stored = await loadAttachments(`draft:${id}`);
    if (stored.length) attachments.set([...stored, ...attachments.all()]);
    if (!sentKey || text.value !== draft || isEmpty()) return;
    key.value = sentKey;
    saveDraft(`sending:${id}`, sentKey);
    showProblem(UNCONFIRMED, form.querySelector("button.primary"));
  };
  resume();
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
  let restored = "";
  form.addEventListener("htmx:config:request", (event) => {
    if (event.target !== form) return;
    // On the home page, a second message would start a second conversation.
    if (isEmpty() || hasStarted || (isHome && inFlight.size)) return event.preventDefault();
    inFlight.set(event.detail.ctx, { text: text.value, key: key.value, files: attachments.all() });
    if (document.activeElement.matches("#stop-and-send, #queue")) text.focus();
    text.value = restored = "";
    attachments.set([]);
  });

  // Puts a message that failed to send back in the box, ahead of what was typed since.
  const restore = (sent, wasAnswered) => {
    const wasEmpty = isEmpty();
    const earlier = text.value.startsWith(restored) ? restored : "";
    const typed = text.value.slice(earlier.length).replace(/^\n/, "");
    restored = [earlier, sent.text].filter(Boolean).join("\n");
    text.value = [restored, typed].filter(Boolean).join("\n");
    attachments.set([...sent.files, ...attachments.all()]);
    if (!wasEmpty) return;
    key.value = sent.key;
    if (!wasAnswered) saveDraft(`sending:${id}`, sent.key);
  };
  const moveDraft = (conversationId) => {
    for (const kind of ["draft", "sending"]) saveDraft(`${kind}:${id}`, "");
    saveAttachments(`draft:${id}`, []);
    id = conversationId;
    hasStarted = true;
    saveWithFiles();
    addEventListener("pageshow", () => location.reload()); // Back may restore this page from the cache.
  };
  form.addEventListener("htmx:finally:request", ({ detail: { ctx } }) => {
    const sent = inFlight.get(ctx);
    if (!sent) return;
    inFlight.delete(ctx);
    if (ctx.hx?.redirect?.startsWith("/conversations/")) return moveDraft(ctx.hx.redirect.split("/").pop());
    if (!ctx.response?.raw.ok) return restore(sent, Boolean(ctx.response));
    saveWithFiles();
    byId("latest")?.click();
  });
}
