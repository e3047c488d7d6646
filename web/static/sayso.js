// The entry point: sets up the behaviour that htmx does not provide.
import { setUpPreferences, watchActivity } from "./activity.js";
import { setUpCardDrafts } from "./card-drafts.js";
import { setUpCards } from "./cards.js";
import { setUpComposer } from "./composer.js";
import { addCopyButtons, setUpCopying } from "./copy.js";
import { setUpDrafts } from "./drafts.js";
import { setUpLocalDays } from "./dates.js";
import { loadArtifacts, loadImages, setUpDownloads } from "./files.js";
import { setUpInbox } from "./inbox.js";
import { keepLive } from "./live.js";
import { setUpMaths } from "./maths.js";
import { byId, on } from "./page.js";
import { setUpProblems } from "./problems.js";
import { setUpChanges } from "./review.js";
import { addKeyToHtmxRequests } from "./session.js";
import { setUpSidebar } from "./sidebar.js";
import { followOutput, watchConnection } from "./stream.js";
import { setUpUndoPlans } from "./undo.js";
import { guardUnsavedEdits, hasUnsavedEdits, mayDiscard } from "./unsaved.js";

function setUpPanel(panel) {
  let opener;
  const close = () => {
    if (!mayDiscard(panel)) return;
    panel.replaceChildren();
    opener?.focus();
  };
  panel.addEventListener("click", ({ target }) => target.id === "close-panel" && close());
  panel.addEventListener("keydown", ({ key }) => key === "Escape" && close());
  on("htmx:config:request", (event) => {
    if (event.detail.ctx.target === panel && !mayDiscard(panel)) event.preventDefault();
  });

  // The panel takes the focus only when a person has opened it.
  let openedByUser = false;
  on("click", ({ target, isTrusted }) => {
    const button = isTrusted && target.closest('main [hx-target="#panel"]');
    if (!button) return;
    opener = button;
    openedByUser = true;
  });
  new MutationObserver(() => {
    if (panel.firstChild && (openedByUser || document.activeElement === document.body)) panel.focus();
    openedByUser = false;
  }).observe(panel, { childList: true });

  // A new artifact opens by itself where there is room beside the chat.
  const seen = new Set([...document.querySelectorAll(".artifact")].map(({ id }) => id));
  on("htmx:sse:after:message", () => {
    const fresh = [...document.querySelectorAll(".run:last-child .artifact")].filter(({ id }) => !seen.has(id));
    fresh.forEach(({ id }) => seen.add(id));
    const isInUse = panel.querySelector(".settings, #change-set") || hasUnsavedEdits(panel);
    if (matchMedia("(min-width: 1000px)").matches && !isInUse) fresh.at(-1)?.click();
  });
}

function decorate() {
  loadImages();
  loadArtifacts();
  for (const time of document.querySelectorAll("time")) {
    const style = { dateStyle: "medium", timeStyle: "short" };
    const local = new Date(time.dateTime).toLocaleString([], style);
    if (time.textContent !== local) time.textContent = local;
  }
  addCopyButtons();
}

on("htmx:finally:swap", decorate);
byId("menu")?.addEventListener("click", ({ currentTarget: menu }) => {
  menu.ariaExpanded = String(menu.ariaExpanded !== "true");
});
byId("more")?.addEventListener("htmx:after:request", ({ currentTarget, detail: { ctx } }) => {
  if (ctx.response.raw.ok) currentTarget.hidePopover();
});
byId("more")?.addEventListener("beforetoggle", ({ currentTarget, newState }) => {
  if (newState === "open") currentTarget.querySelector("[name=title]").value = byId("title").textContent;
});

addKeyToHtmxRequests();
setUpProblems();
setUpDrafts(document.querySelector(".frame")?.dataset.user);
setUpDownloads();
setUpCopying();
setUpMaths();
setUpCards();
setUpCardDrafts();
setUpUndoPlans();
guardUnsavedEdits();
keepLive();
if (byId("sidebar")) watchActivity(byId("sidebar"));
if (byId("conversations")) setUpSidebar(byId("conversations"));
if (byId("theme")) setUpPreferences(byId("theme"), byId("notify"));
if (byId("inbox")) setUpInbox(byId("inbox"));
byId("source")?.querySelector(".traced")?.scrollIntoView({ block: "center" });
if (byId("audit-filters")) setUpLocalDays(byId("audit-filters"));
if (byId("composer")) setUpComposer(byId("composer"));
if (byId("stream")) {
  followOutput(byId("scroller"), byId("runs"), byId("latest"));
  watchConnection(byId("stream"), byId("connection"));
  setUpPanel(byId("panel"));
  setUpChanges(byId("panel"));
}
decorate();
