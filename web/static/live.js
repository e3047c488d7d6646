// Keeps each element that has an id and `data-live` up to date.
//
// The attribute's value is the address that renders the element, and is empty for the page's own.
// An element is morphed only when the server's HTML for it has changed.
import { create, on } from "./page.js";
import { fetchWithKey } from "./session.js";

const POLL_MS = 3000;

const liveElements = (root = document) => [...root.querySelectorAll("[data-live]")];

// A part of a page that could not be fetched would otherwise say that it is loading for ever.
function retryFailedLoads() {
  on("htmx:error", ({ detail: { ctx } }) => {
    if (ctx?.sourceEvent?.type !== "load" || ctx.response) return;
    const { sourceElement: source, sourceEvent: event, request } = ctx;
    setTimeout(() => htmx.ajax(request.method, request.action, { source, event }), POLL_MS);
  });
}

export function keepLive() {
  retryFailedLoads();
  const lastSent = new Map(liveElements().map(({ id, outerHTML }) => [id, outerHTML]));
  let actions = 0; // A reply that was rendered before the latest action ended is out of date.

  const refreshFrom = async (address) => {
    const actionsBefore = actions;
    const response = await fetchWithKey(address || location.href);
    const { content } = create("template", { innerHTML: await response.text() });
    if (!response.ok || actions !== actionsBefore) return;
    for (const target of liveElements().filter(({ dataset }) => dataset.live === address)) {
      const text = content.getElementById(target.id)?.outerHTML;
      if (!text || text === lastSent.get(target.id)) continue;
      await htmx.swap({ sourceElement: target, target, text, swap: "outerMorph" });
    }
  };

  let timer;
  let isBusy = false;
  let isDue = false;
  const refresh = async () => {
    isDue = true;
    if (isBusy || document.hidden) return;
    clearTimeout(timer);
    isBusy = true;
    isDue = false;
    const startedAt = performance.now();
    // The banner that activity.js shows is enough to report a lost connection.
    await Promise.allSettled([...new Set(liveElements().map(({ dataset }) => dataset.live))].map(refreshFrom));
    isBusy = false;
    timer = setTimeout(refresh, isDue ? 0 : Math.max(POLL_MS, 10 * (performance.now() - startedAt)));
  };
  timer = setTimeout(refresh, POLL_MS);

  on("htmx:before:swap", ({ detail: { tasks } }) => {
    for (const { id, outerHTML } of tasks.flatMap(({ fragment }) => liveElements(fragment))) lastSent.set(id, outerHTML);
  });
  on("htmx:after:request", ({ detail: { ctx } }) => {
    if (ctx.request.method !== "GET") actions += 1;
  });
  on("htmx:finally:request", ({ detail: { ctx } }) => {
    if (ctx.request.method !== "GET" && !ctx.hx?.redirect) refresh();
  });
  for (const name of ["sayso:changed", "visibilitychange"]) on(name, refresh);
}
