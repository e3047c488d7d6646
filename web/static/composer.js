// The composer's keys, draft and attachments.
import { encodingMenu } from "./encodings.js";
import { byId } from "./page.js";

function setUpAttachments(form, changed) {
  const input = form.elements.files;
  const chosen = byId("chosen");
  let files = []; // those with an id are an earlier message's, and are on the server already
  const chip = (file) => {
    const remove = Object.assign(document.createElement("button"), {
      type: "button",
      className: "link",
      textContent: "×",
      ariaLabel: `Remove ${file.name}`,
      onclick: () => hold(files.filter((other) => other !== file)),
    });
    const item = document.createElement("li");
    item.dataset.type = file.type ?? file.media_type;
    item.append(file.name, remove);
    if (file.id) {
      const kept = { type: "hidden", name: `kept:${file.id}`, value: chosen.dataset.from };
      item.append(Object.assign(document.createElement("input"), kept));
    } else {
      remove.before(encodingMenu(file, files.filter((each) => !each.id).indexOf(file)));
    }
    return item;
  };
  // The server knows whether the chosen model can take images and PDFs.
  const refreshWarnings = () => {
    if (files.length) byId("attachment-warnings").dispatchEvent(new Event("refresh"));
  };
  const hold = (wanted) => {
    const held = new DataTransfer();
    wanted.forEach((file) => file.id || held.items.add(file));
    input.files = held.files;
    files = wanted;
    chosen.replaceChildren(...files.map(chip));
    refreshWarnings();
    changed();
  };
  const take = (event, source) => {
    if (!source.files.length) return;
    event.preventDefault();
    hold([...files, ...source.files]);
  };

  form.elements.model?.addEventListener("change", refreshWarnings);
  input.addEventListener("change", () => hold([...files, ...input.files]));
  // A copied spreadsheet cell comes as both text and a picture, and the text is what is meant.
  form.addEventListener("paste", (e) => e.clipboardData.getData("text") || take(e, e.clipboardData));
  document.addEventListener("drop", (event) => take(event, event.dataTransfer));
  document.addEventListener("dragover", (event) => {
    if (event.dataTransfer.types.includes("Files")) event.preventDefault();
  });
  hold(JSON.parse(chosen.dataset.kept ?? "[]"));
  return { all: () => files, hold };
}

export function setUpComposer(form) {
  const { text, key } = form.elements;
  const isHome = form.dataset.draft === "new";
  let draft = `draft:${form.dataset.draft}`;
  // One key for one message, so that sending again after a lost reply cannot send it twice.
  const renewKey = () => (key.value = crypto.getRandomValues(new Uint32Array(4)).join("-"));
  const save = () => {
    renewKey();
    text.value ? localStorage.setItem(draft, text.value) : localStorage.removeItem(draft);
  };
  const attachments = setUpAttachments(form, renewKey);
  const isEmpty = () => !text.value.trim() && !attachments.all().length;
  text.value ||= localStorage.getItem(draft) ?? "";
  save();
  if (new URLSearchParams(location.search).has("redo")) history.replaceState(null, "", location.pathname);

  form.addEventListener("input", save);
  text.addEventListener("keydown", (event) => {
    // Safari ends a composition before it reports the key, and marks that with code 229.
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.keyCode === 229) return;
    event.preventDefault();
    if (!event.repeat) form.requestSubmit();
  });

  // The box empties at once, so that what is typed next is a message of its own.
  const underWay = new Map();
  let givenBack = "";
  form.addEventListener("htmx:config:request", (event) => {
    if (event.target !== form) return;
    // On the home page, a second message would start a second conversation.
    if (isEmpty() || (isHome && underWay.size)) return event.preventDefault();
    underWay.set(event.detail.ctx, { text: text.value, key: key.value, files: attachments.all() });
    if (document.activeElement.id === "stop-and-send") text.focus();
    text.value = givenBack = "";
    attachments.hold([]);
    save();
  });

  const giveBack = (sent) => {
    const isAlone = isEmpty();
    const earlier = text.value.startsWith(givenBack) ? givenBack : "";
    const typed = text.value.slice(earlier.length).replace(/^\n/, "");
    givenBack = [earlier, sent.text].filter(Boolean).join("\n");
    text.value = [givenBack, typed].filter(Boolean).join("\n");
    attachments.hold([...sent.files, ...attachments.all()]);
    save();
    if (isAlone) key.value = sent.key;
  };
  const moveDraft = (id) => {
    localStorage.removeItem(draft);
    draft = `draft:${id}`;
    save();
    addEventListener("pageshow", () => location.reload()); // if Back brings this page out of the cache
  };
  form.addEventListener("htmx:finally:request", ({ detail: { ctx } }) => {
    const sent = underWay.get(ctx);
    if (!sent) return;
    if (ctx.hx?.redirect?.startsWith("/conversations/")) return moveDraft(ctx.hx.redirect.split("/").pop());
    underWay.delete(ctx);
    ctx.response?.raw.ok ? byId("latest")?.click() : giveBack(sent);
  });
}
