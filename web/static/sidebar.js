// Keeps the sidebar's conversations still while they are in use, and as they were left on the last page.
import { byId } from "./page.js";

const COLLAPSED = "sidebar-collapsed";
const SCROLL = "sidebar-scroll";

// A row that moved just before a click would open the wrong conversation. So under the pointer or the
// keyboard's focus, rows take their new titles and statuses, and the new order waits.
function holdOrderWhileInUse(list) {
  let hasPointer = false;
  let isBehind = false;
  const isInUse = () => hasPointer || list.querySelector(":focus-visible");
  const catchUp = () => {
    if (isBehind && !isInUse()) list.dispatchEvent(new Event("refresh"));
  };
  list.addEventListener("pointerenter", () => (hasPointer = true));
  list.addEventListener("pointerleave", () => {
    hasPointer = false;
    catchUp();
  });
  list.addEventListener("focusout", () => setTimeout(catchUp));
  list.addEventListener("htmx:before:swap", (event) => {
    isBehind = Boolean(isInUse());
    if (!isBehind) return;
    event.preventDefault();
    const fresh = new DOMParser().parseFromString(event.detail.ctx.text, "text/html");
    for (const row of fresh.querySelectorAll("li[id]")) updateRow(byId(row.id), row);
  });
}

function updateRow(row, fresh) {
  if (!row) return;
  const link = row.querySelector("a");
  link.title = row.querySelector(".name > span").textContent = fresh.querySelector("a").title;
  row.querySelector(".status")?.remove();
  link.append(...fresh.querySelectorAll(".status"));
}

function rememberCollapsedGroups(list) {
  const collapsed = () => new Set(JSON.parse(localStorage.getItem(COLLAPSED)));
  const restore = () => {
    const ids = collapsed();
    for (const group of list.querySelectorAll("details")) group.open = !ids.has(group.id);
  };
  list.addEventListener("click", ({ target }) => {
    const group = target.closest("summary")?.parentElement;
    if (!group) return;
    const ids = collapsed();
    if (group.open) ids.add(group.id);
    else ids.delete(group.id);
    localStorage.setItem(COLLAPSED, JSON.stringify([...ids]));
  });
  list.addEventListener("htmx:after:swap", restore);
  restore();
}

// The position is kept only for a page that was opened from the list. Others show what waits, on top.
function rememberScroll(list) {
  list.scrollTop = Number(sessionStorage.getItem(SCROLL));
  sessionStorage.removeItem(SCROLL);
  list.addEventListener("click", ({ target }) => {
    if (target.closest("a")) sessionStorage.setItem(SCROLL, list.scrollTop);
  });
}

export function setUpSidebar(list) {
  holdOrderWhileInUse(list);
  rememberCollapsedGroups(list);
  rememberScroll(list);
}
