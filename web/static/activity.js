// The count of waiting cards, in the sidebar and the tab's title, and browser notifications.
import { byId, on, showProblem } from "./page.js";
import { fetchWithKey } from "./session.js";

const POLL_MS = 4000;
const isOn = () => localStorage.getItem("notify") && window.Notification?.permission === "granted";

function notify({ id, title, message, conversation_id }) {
  const path = conversation_id ? `/conversations/${conversation_id}` : "/inbox";
  if (!isOn() || (document.hasFocus() && location.pathname === path)) return;
  // Every open tab hears of it, and the tag makes one notification of them.
  new Notification(title, { body: message, tag: id }).onclick = () => {
    focus();
    location.pathname === path || location.assign(path);
  };
}

export function watchActivity(sidebar) {
  const pageTitle = document.title;
  let after = sidebar.dataset.after;
  const show = (waiting) => {
    for (const count of document.querySelectorAll(".count")) {
      Object.assign(count, { textContent: waiting, hidden: !waiting });
    }
    const name = byId("title") ? `${byId("title").textContent} · Sayso` : pageTitle;
    document.title = waiting ? `(${waiting}) ${name}` : name;
  };
  const ask = async () => {
    try {
      const { waiting, news, has_workers } = await (await fetchWithKey(`/activity?after=${after}`)).json();
      const fresh = news.filter(({ id }) => id > after);
      after = fresh.at(-1)?.id ?? after;
      show(waiting);
      byId("workers").hidden = has_workers;
      fresh.forEach(notify);
    } catch {
      // The server is away, or this browser allows notifications only from a service worker.
    }
  };
  show(Number(sidebar.dataset.waiting));
  setInterval(ask, POLL_MS);
  for (const name of ["sayso:changed", "answered", "visibilitychange"]) on(name, ask);
}

export function setUpPreferences(theme, notifying) {
  theme.addEventListener("change", () => {
    document.cookie = `sayso-theme=${theme.value}; path=/; max-age=34560000; samesite=lax`;
    document.documentElement.dataset.theme = theme.value;
  });
  notifying.checked = Boolean(isOn());
  notifying.addEventListener("change", async () => {
    if (!notifying.checked) return localStorage.removeItem("notify");
    if ((await window.Notification?.requestPermission()) === "granted") {
      return localStorage.setItem("notify", "yes");
    }
    notifying.checked = false;
    showProblem("This browser has not allowed notifications. They need its permission, and HTTPS or localhost.");
  });
}
