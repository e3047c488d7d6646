// Runs the composer's list of attachments.
//
// An attachment has a `name` and a `type`. A new one has a `file`, and may have an `encoding`.
// One from an earlier message is on the server already, and has its `id` and the conversation it is `from`.
import { encodingMenu } from "./encodings.js";
import { byId, create } from "./page.js";
import { clearProblem, showProblem } from "./problems.js";

const MAX_MB = 10; // The server refuses a larger file.

// `changed` is called with the control by which the user changed the list, if they did.
export function setUpAttachments(form, changed) {
  const input = form.elements.files;
  const list = byId("chosen");
  let attachments = [];

  const chip = (attachment) => {
    const remove = create("button", {
      type: "button",
      className: "link",
      textContent: "×",
      ariaLabel: `Remove ${attachment.name}`,
      onclick: () => set(attachments.filter((other) => other !== attachment), input),
    });
    const item = create("li");
    item.dataset.type = attachment.type;
    item.append(attachment.name, remove);
    if (attachment.file) {
      remove.before(encodingMenu(attachment, attachments.filter(({ file }) => file).indexOf(attachment)));
    } else {
      item.append(create("input", { type: "hidden", name: `kept:${attachment.id}`, value: attachment.from }));
    }
    return item;
  };
  // The server knows whether the chosen model can read images and PDFs.
  const refreshWarnings = () => {
    if (attachments.length) byId("attachment-warnings").dispatchEvent(new Event("refresh"));
  };
  const show = (wanted) => {
    const transfer = new DataTransfer();
    for (const { file } of wanted) if (file) transfer.items.add(file);
    input.files = transfer.files;
    attachments = wanted;
    list.replaceChildren(...attachments.map(chip));
    refreshWarnings();
  };
  const set = (wanted, control) => {
    if (control) clearProblem(form);
    show(wanted);
    changed(control);
  };
  const add = ([...files]) => {
    const fitting = files.filter(({ size }) => size <= MAX_MB * 2 ** 20);
    const refused = files.filter((file) => !fitting.includes(file)).map(({ name }) => name);
    set([...attachments, ...fitting.map((file) => ({ name: file.name, type: file.type, file }))], input);
    if (refused.length) showProblem(`Not attached, because a file can be at most ${MAX_MB} MB: ${refused.join(", ")}`, input);
  };
  const addFrom = (event, source) => {
    if (!source.files.length) return;
    event.preventDefault();
    add(source.files);
  };

  form.elements.model?.addEventListener("change", refreshWarnings);
  // Attachments can be restored before htmx listens for a refresh.
  byId("attachment-warnings").addEventListener("htmx:after:init", refreshWarnings);
  input.addEventListener("change", () => add(input.files));
  list.addEventListener("change", () => changed(input));
  // A copied spreadsheet cell comes as both text and a picture, and the text is what is meant.
  form.addEventListener("paste", (e) => e.clipboardData.getData("text") || addFrom(e, e.clipboardData));
  document.addEventListener("drop", (event) => addFrom(event, event.dataTransfer));
  document.addEventListener("dragover", (event) => {
    if (event.dataTransfer.types.includes("Files")) event.preventDefault();
  });

  const { kept = "[]", from } = list.dataset;
  show(JSON.parse(kept).map(({ id, name, media_type }) => ({ name, type: media_type, id, from })));
  return { all: () => attachments, set };
}
