// Polls for the count of waiting cards and for notifications, and runs the preferences page.
import { byId, on } from "./page.js";
import { clearProblem, showProblem } from "./problems.js";
import { fetchWithKey } from "./session.js";

const POLL_MS = 4000;
const canNotify = () => localStorage.getItem("notify") && window.Notification?.permission === "granted";

function notify({ id, title, message, conversation_id }) {
  const path = conversation_id ? `/conversations/${conversation_id}` : "/inbox";
  if (!canNotify() || (document.hasFocus() && location.pathname === path)) return;
  // Every open tab gets this, and the tag merges their notifications into one.
  new Notification(title, { body: message, tag: id }).onclick = () => {
    focus();
    if (location.pathname !== path) location.assign(path);
  };
}

export function watchActivity(sidebar) {
  const pageTitle = document.title;
  let after = sidebar.dataset.after;
  const showCount = (waiting) => {
    for (const count of document.querySelectorAll(".count")) {
      Object.assign(count, { textContent: waiting, hidden: !waiting });
    }
    const name = byId("title") ? `${byId("title").textContent} · Sayso` : pageTitle;
    document.title = waiting ? `(${waiting}) ${name}` : name;
  };
  let latest = 0; // Polls can overlap, and an older answer must not replace a newer count.
  let shown = 0;
  const poll = async () => {
    const number = ++latest;
    try {
      const { waiting, news, has_workers } = await (await fetchWithKey(`/activity?after=${after}`)).json();
      const fresh = news.filter(({ id }) => id > after);
      after = fresh.at(-1)?.id ?? after;
      if (number > shown) showCount(waiting);
      shown = Math.max(shown, number);
      byId("workers").hidden = has_workers;
      fresh.forEach(notify);
    } catch {
      // The server is unreachable, or this browser allows notifications only from a service worker.
    }
  };
  showCount(Number(sidebar.dataset.waiting));
  setInterval(poll, POLL_MS);
  for (const name of ["sayso:changed", "answered", "visibilitychange"]) on(name, poll);
}

export function setUpPreferences(theme, checkbox) {
  theme.addEventListener("change", () => {
    document.cookie = `sayso-theme=${theme.value}; path=/; max-age=34560000; samesite=lax`;
    document.documentElement.dataset.theme = theme.value;
  });
  checkbox.checked = Boolean(canNotify());
  checkbox.addEventListener("change", async () => {
    clearProblem();
    if (!checkbox.checked) return localStorage.removeItem("notify");
    if ((await window.Notification?.requestPermission()) === "granted") {
      return localStorage.setItem("notify", "yes");
    }
    checkbox.checked = false;
    showProblem("This browser has not allowed notifications. They need its permission, and HTTPS or localhost.", checkbox);
  });
}
