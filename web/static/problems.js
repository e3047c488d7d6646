// Shows why an action failed, beside the control that started it. No form has to ask for this.
//
// There is one such message at a time. It goes when its control does, or at the next action.
// A part of a page that fails to load shows the server's error in its own place, as htmx has it.
import { create, on } from "./page.js";

export const UNREACHABLE = "Sayso could not be reached. Check that it is running, then try again.";
const REACHABLE = "Sayso is back. If that did not go through, try again.";
const MIN_WIDTH_PX = 200;
const READING_MS = 3000;
const USER_EVENTS = ["submit", "click", "change", "input", "toggle"];

let shown; // The message on show: its box, the element that it is beside, and its request.

const isWrappingRow = ({ display, flexDirection, flexWrap }) =>
  display === "flex" && flexDirection === "row" && flexWrap === "wrap";

// Whether a message can have a line of its own inside this element.
function hasRoom(element) {
  if (element === document.body) return true;
  if (element.matches("p, label, summary, ul, ol, tr") || element.clientWidth < MIN_WIDTH_PX) return false;
  const style = getComputedStyle(element);
  return style.display !== "flex" || style.flexDirection === "column" || isWrappingRow(style);
}

function place(box, control) {
  let line = control;
  while (!hasRoom(line.parentElement)) line = line.parentElement;
  if (isWrappingRow(getComputedStyle(line.parentElement))) line.parentElement.append(box);
  else line.after(box);
}

// A morph removes what the server did not send, so the box is put back before the next paint.
const keeper = new MutationObserver(() => {
  if (!shown.control.isConnected) clearProblem();
  else if (!shown.box.isConnected) place(shown.box, shown.control);
});

// Removes the message, if it is inside this element.
export function clearProblem(within = document) {
  if (!shown || (shown.box.isConnected && !within.contains(shown.box))) return;
  keeper.disconnect();
  shown.box.remove();
  shown = undefined;
}

const ancestry = (element) => (element ? [element, ...ancestry(element.parentElement)] : []);

// A control may have gone while its request was under way, or be in a menu that has closed.
function nearestVisible(elements) {
  const opener = ({ id, popover }) => popover && document.querySelector(`[popovertarget="${id}"]:not([popover] *)`);
  return elements.flatMap((each) => [each, opener(each)]).find((each) => each?.checkVisibility());
}

function show(box, elements, request) {
  clearProblem();
  const control = nearestVisible(elements);
  box.id = "action-problem"; // A morph does not take an element with an id for another one.
  shown = { box, control, request, at: performance.now() };
  place(box, control);
  box.scrollIntoView({ block: "nearest" });
  keeper.observe(document.body, { childList: true, subtree: true });
}

function boxWith(textContent, role = "alert") {
  const box = create("div", { className: "problem", role });
  box.append(create("p", { textContent }));
  return box;
}

// Shows a script's own message beside a control.
export function showProblem(text, control) {
  show(boxWith(text), ancestry(control));
}

// Returns the box that an error response holds. A proxy's own error page has none.
export function parseProblem(html) {
  const root = create("template", { innerHTML: html }).content.firstElementChild;
  return root?.matches(".problem") ? root : undefined;
}

function describeStatus(status) {
  if (status >= 500) return UNREACHABLE;
  const reason = status === 413 ? "as too large" : `with status ${status}`;
  return `A proxy in front of Sayso refused the request ${reason}.`;
}

const isFromUser = ({ sourceEvent: event }) => event?.isTrusted && USER_EVENTS.includes(event.type);
const isAction = (ctx) => ["submit", "click"].includes(ctx.sourceEvent?.type) || ctx.sourceElement.matches("select");

function controlOf({ sourceElement, request }) {
  const lastButton = [...sourceElement.querySelectorAll("button:not([type=button])")].at(-1);
  return request.submitter ?? (sourceElement.matches("form") && lastButton ? lastButton : sourceElement);
}

// Replaces "could not be reached" once a later request succeeds, and there has been time to read it.
function withdrawUnreachable(startedAt) {
  if (shown?.box.textContent !== UNREACHABLE || startedAt < shown.at + READING_MS) return;
  const box = Object.assign(boxWith(REACHABLE, "status"), { id: shown.box.id, className: "notice" });
  shown.box.replaceWith(box);
  shown.box = box;
}

export function setUpProblems() {
  const requests = new WeakMap();

  on("htmx:config:request", ({ defaultPrevented, detail: { ctx } }) => {
    const control = !defaultPrevented && isFromUser(ctx) && controlOf(ctx);
    requests.set(ctx, { startedAt: performance.now(), elements: control && ancestry(control) });
    // Opening a panel leaves the message, because that may be how its cause is mended.
    const isChange = isAction(ctx) && ctx.request.method !== "GET";
    if (control && (isChange || shown?.request?.sourceElement === ctx.sourceElement)) clearProblem();
  });

  on("htmx:response:error", ({ detail: { ctx } }) => {
    const { elements } = requests.get(ctx);
    const box = parseProblem(ctx.text);
    if (box && !(elements && isAction(ctx))) return;
    ctx.swap = "none";
    if (elements) show(box ?? boxWith(describeStatus(ctx.response.status)), elements, ctx);
  });

  on("htmx:error", ({ detail: { ctx } }) => {
    const elements = ctx && ctx.text === undefined && requests.get(ctx)?.elements;
    if (elements) show(boxWith(UNREACHABLE), elements, ctx);
  });

  on("htmx:before:response", ({ detail: { ctx } }) => {
    if (ctx.response.raw.ok) withdrawUnreachable(requests.get(ctx).startedAt);
  });

  // A refusal can also be a part of the plan that replaces a form.
  on("htmx:after:swap", ({ detail: { ctx } }) => {
    if (ctx.sourceEvent?.type !== "submit" || !ctx.response.raw.ok) return;
    ctx.target?.querySelector(".problem")?.scrollIntoView({ block: "nearest" });
  });
}
