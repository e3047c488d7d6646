// Polls for the count of waiting cards, notifications and banners, and runs the preferences page.
import { byId, create, on } from "./page.js";
import { clearProblem, showProblem } from "./problems.js";
import { fetchWithKey } from "./session.js";
import { CONNECTION_LOST, SIGNED_OUT } from "./stream.js";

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

// Says why the page may be out of date. A chat's stream has a notice of its own for that.
function showOffline(text) {
  const note = byId("offline");
  if (!byId("connection") && note.textContent !== text) Object.assign(note, { textContent: text, hidden: !text });
}

// Replacing an unchanged banner would make a screen reader announce it again.
function showBanners(html) {
  const fresh = create("div", { innerHTML: html });
  if (fresh.textContent !== byId("banners").textContent) byId("banners").replaceChildren(...fresh.childNodes);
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
    const response = await fetchWithKey(`/activity?after=${after}`).catch(() => null);
    const activity = response?.ok && (await response.json().catch(() => null));
    if (number < shown) return;
    shown = number;
    if (!activity) return showOffline(response?.status === 401 ? SIGNED_OUT : CONNECTION_LOST);
    showOffline("");
    showCount(activity.waiting);
    showBanners(activity.banners);
    const fresh = activity.news.filter(({ id }) => id > after);
    after = fresh.at(-1)?.id ?? after;
    try {
      fresh.forEach(notify);
    } catch {
      // This browser allows notifications only from a service worker.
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
