// What htmx does not do: the composer's keys and draft, following the output, and lost connections.
"use strict";

const byId = (id) => document.getElementById(id);
const on = (name, listener) => document.addEventListener(name, listener);

function showProblem(text) {
  const box = Object.assign(document.createElement("div"), { className: "problem", role: "alert" });
  box.append(Object.assign(document.createElement("p"), { textContent: text }));
  byId("problem")?.replaceChildren(box);
}

function setUpComposer(form) {
  const { text, key } = form.elements;
  const draft = `draft:${form.dataset.draft}`;
  // One key for one text, so that sending again after a lost reply cannot send it twice.
  const renewKey = () => (key.value = crypto.getRandomValues(new Uint32Array(4)).join("-"));
  const save = () => {
    renewKey();
    text.value ? localStorage.setItem(draft, text.value) : localStorage.removeItem(draft);
  };
  text.value ||= localStorage.getItem(draft) ?? "";
  renewKey();

  text.addEventListener("input", save);
  text.addEventListener("keydown", (event) => {
    // Safari ends a composition before it reports the key, and marks that with code 229.
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.keyCode === 229) return;
    event.preventDefault();
    if (text.value.trim()) form.requestSubmit();
  });

  let sent = "";
  form.addEventListener("htmx:before:request", (event) => {
    if (event.target === form) sent = text.value;
  });
  form.addEventListener("htmx:before:response", (event) => {
    if (event.target !== form || event.detail.ctx.response.status >= 400) return;
    if (text.value.startsWith(sent)) text.value = text.value.slice(sent.length);
    save();
    byId("latest")?.click();
  });
}

function followOutput(scroller, content, latest) {
  let following = true;
  let lastTop = 0;
  const follow = (wanted) => {
    following = wanted;
    latest.hidden = wanted;
    if (wanted) scroller.scrollTop = scroller.scrollHeight;
  };

  scroller.addEventListener("scroll", () => {
    const gap = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight;
    if (gap < 10) follow(true);
    else if (scroller.scrollTop < lastTop) follow(false);
    lastTop = scroller.scrollTop;
  });
  const observer = new ResizeObserver(() => {
    const selection = getSelection();
    const selecting = !selection.isCollapsed && content.contains(selection.anchorNode);
    if (following) follow(!selecting);
  });
  observer.observe(content);
  observer.observe(scroller);
  latest.addEventListener("click", () => follow(true));
}

function watchConnection(stream, note) {
  const say = (text) => Object.assign(note, { textContent: text, hidden: !text });
  const lost = (status) => {
    const lasting = {
      401: "You are signed out. Reload the page to sign in.",
      404: "This conversation has been deleted.",
    }[status];
    say(lasting ?? "The connection to Sayso is lost. Reconnecting…");
    if (lasting) stream.remove();
  };
  // The extension reconnects a stream that broke, but not one that never opened.
  const neverOpened = (status) => {
    lost(status);
    const url = stream.getAttribute("hx-sse:connect");
    if (stream.isConnected) setTimeout(() => htmx.ajax("GET", url, { source: stream }), 2000);
  };

  stream.addEventListener("htmx:sse:after:connection", () => say(""));
  stream.addEventListener("htmx:sse:error", (event) => lost(event.detail.status));
  stream.addEventListener("htmx:error", () => neverOpened());
  stream.addEventListener("htmx:response:error", (e) => neverOpened(e.detail.ctx.response.status));

  const refreshSidebar = () => htmx.trigger(byId("conversations"), "refresh");
  const changes = { childList: true, characterData: true, subtree: true };
  new MutationObserver(refreshSidebar).observe(byId("announcement"), changes);
}

async function copy(button, text) {
  await navigator.clipboard.writeText(text);
  button.textContent = "Copied";
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

function setUpPanel(panel) {
  panel.addEventListener("click", async ({ target }) => {
    if (target.id === "close-panel") panel.replaceChildren();
    if (target.id === "copy-artifact") copy(target, JSON.parse(target.dataset.content));
  });

  // A new version opens by itself where there is room beside the chat.
  const seen = new Set([...document.querySelectorAll(".artifact")].map(({ id }) => id));
  on("htmx:sse:after:message", () => {
    const fresh = [...document.querySelectorAll(".artifact")].filter(({ id }) => !seen.has(id));
    fresh.forEach(({ id }) => seen.add(id));
    if (matchMedia("(min-width: 1000px)").matches) fresh.at(-1)?.click();
  });
}

function decorate() {
  for (const time of document.querySelectorAll("time")) {
    const style = { dateStyle: "medium", timeStyle: "short" };
    const local = new Date(time.dateTime).toLocaleString([], style);
    if (time.textContent !== local) time.textContent = local;
  }
  if (!navigator.clipboard) return byId("copy-artifact")?.remove(); // it needs HTTPS or loopback
  for (const block of document.querySelectorAll(".reply .prose pre:not(:has(.copy))")) {
    const button = Object.assign(document.createElement("button"), { className: "copy" });
    button.textContent = "Copy";
    button.addEventListener("click", () => copy(button, block.querySelector("code").textContent));
    block.prepend(button);
  }
}

on("htmx:finally:swap", decorate);
on("htmx:error", (event) => {
  if (event.detail.ctx?.request.method === "GET") return;
  showProblem("Sayso could not be reached. Check that it is running, then try again.");
});
byId("menu")?.addEventListener("click", ({ target }) => {
  target.ariaExpanded = String(target.ariaExpanded !== "true");
});

if (byId("composer")) setUpComposer(byId("composer"));
if (byId("stream")) {
  followOutput(byId("scroller"), byId("runs"), byId("latest"));
  watchConnection(byId("stream"), byId("connection"));
  setUpPanel(byId("panel"));
}
decorate();
