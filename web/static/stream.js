// Scrolls with a conversation's output, and reports a lost connection.
import { byId } from "./page.js";

export const CONNECTION_LOST = "The connection to Sayso is lost. Reconnecting…";
export const SIGNED_OUT = "You are signed out. Reload the page to sign in.";
const MIN_VISIBLE_CARD_PX = 60;
const LATEST_BUTTON_PX = 48;

// A search hit's word can be far down a long message.
function showWord(scroller, message, word) {
  const texts = document.createTreeWalker(message, NodeFilter.SHOW_TEXT);
  while (word && texts.nextNode()) {
    const start = texts.currentNode.data.indexOf(word);
    if (start < 0) continue;
    const range = new Range();
    range.setStart(texts.currentNode, start);
    range.setEnd(texts.currentNode, start + word.length);
    const { top, height } = range.getBoundingClientRect();
    if (!height) continue; // It is in a collapsed section.
    CSS.highlights?.set("found", new Highlight(range));
    const below = top - scroller.getBoundingClientRect().top - scroller.clientHeight / 2;
    scroller.scrollTop += Math.max(below, 0);
    return;
  }
}

export function followOutput(scroller, content, latest) {
  let following = true;
  let lastTop = 0;
  let lastCard;
  const isAtEnd = () => scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 10;
  const cardTop = () => {
    const box = content.querySelector(".card")?.getBoundingClientRect();
    return box && box.top - scroller.getBoundingClientRect().top;
  };
  const hasUndoAtBottom = () => {
    const { bottom } = scroller.getBoundingClientRect();
    return [...content.querySelectorAll(".call-line[open] .decide, .plan .actions")].some((controls) => {
      const box = controls.getBoundingClientRect();
      return box.top < bottom && box.bottom > bottom - LATEST_BUTTON_PX;
    });
  };
  const follow = (wanted) => {
    following = wanted;
    if (wanted) scroller.scrollTop = scroller.scrollHeight;
    const isBelow = cardTop() > scroller.clientHeight - MIN_VISIBLE_CARD_PX;
    const isInView = !isBelow && cardTop() + content.querySelector(".card")?.offsetHeight > 0;
    // The button must not cover a part of the card, or the buttons of an undo.
    latest.hidden = wanted || isInView || hasUndoAtBottom();
    latest.classList.toggle("to-card", isBelow);
  };
  // A card that is taller than the view is shown from its start, not from its buttons.
  const showCard = () => {
    if (!(cardTop() < 0)) return;
    lastCard = content.querySelector(".card");
    scroller.scrollTop += cardTop() - 8;
    follow(false);
  };

  scroller.addEventListener("scroll", () => {
    if (isAtEnd()) follow(true);
    else follow(following && scroller.scrollTop >= lastTop);
    lastTop = scroller.scrollTop;
  });
  const observer = new ResizeObserver(() => {
    const selection = getSelection();
    const selecting = !selection.isCollapsed && content.contains(selection.anchorNode);
    const wasFollowing = following || isAtEnd() || (lastCard && !lastCard.isConnected);
    if (wasFollowing && !lastCard?.isConnected) lastCard = null;
    follow(Boolean(wasFollowing) && !selecting);
    if (following && !lastCard && !content.querySelector(".more[open]")) showCard();
  });
  const linked = location.hash && byId(location.hash.slice(1));
  if (linked) {
    follow(false);
    linked.scrollIntoView();
    // Until the page has loaded, the browser itself scrolls to the start of the message.
    const word = new URLSearchParams(location.search).get("find");
    addEventListener("load", () => requestAnimationFrame(() => showWord(scroller, linked, word)));
  }
  observer.observe(content);
  observer.observe(scroller);
  latest.addEventListener("click", () => {
    const isToCard = latest.classList.contains("to-card");
    follow(true);
    if (isToCard) showCard();
  });

  // Opening a section or loading earlier messages must not move what is being read.
  content.addEventListener("click", ({ target }) => {
    const earlier = target.closest(".earlier");
    if (earlier || (target.closest("summary, .rewind") && !target.closest(".card"))) follow(false);
    if (!earlier) return;
    const first = earlier.nextElementSibling;
    const top = first.getBoundingClientRect().top;
    new MutationObserver((_, watcher) => {
      if (earlier.isConnected) return;
      watcher.disconnect();
      scroller.scrollTop += first.getBoundingClientRect().top - top;
      scroller.focus({ preventScroll: true });
    }).observe(content, { childList: true });
  });
}

export function watchConnection(stream, note) {
  const showStatus = (text) => Object.assign(note, { textContent: text, hidden: !text });
  const lost = (status) => {
    const permanent = {
      401: SIGNED_OUT,
      404: "This conversation has been deleted.",
    }[status];
    showStatus(permanent ?? CONNECTION_LOST);
    if (permanent) stream.remove();
  };
  // The extension reconnects a stream that broke, but not one that never opened.
  const neverOpened = (status) => {
    lost(status);
    const url = stream.getAttribute("hx-sse:connect");
    if (stream.isConnected) setTimeout(() => htmx.ajax("GET", url, { source: stream }), 2000);
  };

  stream.addEventListener("htmx:sse:after:connection", () => showStatus(""));
  stream.addEventListener("htmx:sse:error", (event) => lost(event.detail.status));
  stream.addEventListener("htmx:error", () => neverOpened());
  stream.addEventListener("htmx:response:error", (e) => neverOpened(e.detail.ctx.response.status));

  const refresh = () => {
    for (const id of ["conversations", "project-state"]) byId(id)?.dispatchEvent(new Event("refresh"));
    document.dispatchEvent(new Event("sayso:changed"));
  };
  const changes = { childList: true, characterData: true, subtree: true };
  new MutationObserver(refresh).observe(byId("announcement"), changes);
  // The title is sent again at every change to the conversation, which includes its settings.
  byId("title").addEventListener("htmx:before:settle", refresh);
}
