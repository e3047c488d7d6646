// Runs the Changes panel: keeps its list live, and fetches each diff when it comes into view.
import { setUpComments } from "./comments.js";
import { byId, create, on } from "./page.js";
import { parseProblem } from "./problems.js";
import { fetchWithKey } from "./session.js";

const POLL_MS = 5000;
const MIN_PAUSE_MS = 300;
const FEW_FILES = 12;
const FEW_LINES = 400;
// A browser has six connections to a host, and the stream and a card's answer need theirs.
const LOADERS = 2;

const pathOf = (row) => decodeURIComponent(row.dataset.path);

// Returns the reply as a fragment. For an error, that is the box that explains it.
async function fetchFragment(address, parameters) {
  const notice = create("p", { className: "notice", textContent: "Sayso could not be reached. This is tried again shortly." });
  try {
    const response = await fetchWithKey(`${address}?${new URLSearchParams(parameters)}`, { "HX-Request": "true" });
    const html = await response.text();
    if (!response.ok) return { fragment: parseProblem(html) ?? notice, ok: false };
    return { fragment: create("template", { innerHTML: html }).content, ok: true };
  } catch {
    return { fragment: notice, ok: false };
  }
}

// Keeps the diffs of the open files in view at the version that the list names.
function setUpDiffs(root, address, scope, comments) {
  const inView = new Set();
  const loading = new Set();
  const shown = new WeakMap();
  const wanted = (row) => `${scope.value} ${row.dataset.version}`;
  const isBeingUsed = (row) => row.contains(document.activeElement) && document.activeElement.matches("textarea");
  const failed = new Set();

  const load = async (row) => {
    const version = wanted(row);
    loading.add(row);
    const { fragment, ok } = await fetchFragment(`${address}/diff`, { of: scope.value, path: pathOf(row) });
    loading.delete(row);
    const lines = row.querySelector(".lines");
    if (!isBeingUsed(row)) {
      if (lines.contains(document.activeElement)) lines.focus({ preventScroll: true });
      lines.replaceChildren(fragment);
      comments.showIn(lines, pathOf(row));
      if (ok) shown.set(row, version);
      else failed.add(row);
    }
    loadNext();
  };
  const loadNext = () => {
    for (const row of inView) {
      if (!row.isConnected) inView.delete(row);
      const isStale = row.isConnected && row.open && shown.get(row) !== wanted(row);
      const canLoad = loading.size < LOADERS && !loading.has(row) && !failed.has(row) && !isBeingUsed(row);
      if (isStale && canLoad) load(row);
    }
  };
  const observer = new IntersectionObserver((entries) => {
    for (const { target, isIntersecting } of entries) inView[isIntersecting ? "add" : "delete"](target);
    loadNext();
  }, { root: root.querySelector(".content"), rootMargin: "300px" });

  const onToggle = ({ target: row }) => {
    if (row.open && !row.querySelector(".lines")) {
      row.append(byId("file-body").content.cloneNode(true));
      observer.observe(row);
    }
    loadNext();
  };
  byId("changed-files").addEventListener("toggle", onToggle, true);
  return () => {
    failed.clear();
    loadNext();
  };
}

// Updates the rows in place, so that open diffs, the scroll position and the focus stay.
function updateRows(list, fresh) {
  const old = new Map([...list.children].map((row) => [row.dataset.path, row]));
  const paths = new Set(fresh.map((row) => row.dataset.path));
  for (const [path, row] of old) if (!paths.has(path)) row.remove();

  let next = list.firstElementChild;
  for (const row of fresh) {
    const kept = old.get(row.dataset.path);
    if (!kept) {
      list.insertBefore(row, next);
      openIfShort(row, fresh.length);
      continue;
    }
    kept.dataset.version = row.dataset.version;
    kept.toggleAttribute("data-can-undo", row.hasAttribute("data-can-undo"));
    replaceIfChanged(kept.firstElementChild, row.firstElementChild);
    next = kept.nextElementSibling;
  }
}

function replaceIfChanged(element, fresh) {
  if (element.innerHTML !== fresh.innerHTML) element.replaceChildren(...fresh.childNodes);
}

function openIfShort(row, fileCount) {
  row.open = fileCount <= FEW_FILES && Number(row.dataset.lines) <= FEW_LINES;
}

function start(root) {
  const address = `/conversations/${root.dataset.conversation}/changes`;
  const [scope, filter] = root.querySelectorAll(".tools [name]");
  const [list, summary, problem, openAll] = ["changed-files", "change-summary", "change-problem", "open-all"].map(byId);
  const comments = setUpComments(root);
  const loadDiffs = setUpDiffs(root, address, scope, comments);
  for (const row of list.children) openIfShort(row, list.children.length);

  const update = async () => {
    const asked = { of: scope.value, q: filter.value, version: summary.dataset.version };
    const { fragment, ok } = await fetchFragment(`${address}/files`, asked);
    if (asked.of !== scope.value || asked.q !== filter.value) return;
    if (!ok) return problem.replaceChildren(fragment);
    problem.replaceChildren();
    if (fragment.firstChild) {
      const [choices, freshSummary, rows] = fragment.children;
      replaceIfChanged(scope, choices);
      scope.value = asked.of;
      replaceIfChanged(summary, freshSummary);
      summary.dataset.version = freshSummary.dataset.version;
      updateRows(list, [...rows.children]);
    }
    loadDiffs();
  };

  // One request is under way at a time, and a slow list is asked for less often.
  let timer;
  let isBusy = false;
  let isDue = false;
  const refresh = async () => {
    isDue = true;
    if (isBusy || !root.isConnected || document.hidden) return;
    clearTimeout(timer);
    isBusy = true;
    isDue = false;
    const startedAt = performance.now();
    await update();
    const took = performance.now() - startedAt;
    await new Promise((resolve) => setTimeout(resolve, Math.max(MIN_PAUSE_MS, took)));
    isBusy = false;
    timer = setTimeout(refresh, isDue ? 0 : Math.max(POLL_MS, 10 * took));
  };
  timer = setTimeout(refresh, POLL_MS);

  filter.addEventListener("input", refresh);
  scope.addEventListener("change", () => {
    list.replaceChildren();
    summary.dataset.version = "";
    summary.replaceChildren(create("p", { className: "empty", textContent: "Loading…" }));
    byId("file-plan").replaceChildren();
    refresh();
  });
  openAll.addEventListener("click", () => {
    const opens = openAll.textContent === "Open all";
    for (const row of list.children) row.open = opens;
    openAll.textContent = opens ? "Close all" : "Open all";
  });
  list.addEventListener("click", (event) => {
    const { target } = event;
    if (!target.matches(".undo-file")) return;
    const values = { "path-0": target.closest("details").dataset.path };
    htmx.ajax("POST", `${address}/revert?run=${scope.value}`, { source: target, target: "#file-plan", values, event });
  });
  return refresh;
}

export function setUpChanges(panel) {
  let root;
  let refresh;
  new MutationObserver(() => {
    if (root === byId("change-set")) return;
    root = byId("change-set");
    refresh = root && start(root);
  }).observe(panel, { childList: true });

  // Only stored events have an id. The pieces of a reply change no file.
  on("htmx:sse:after:message", ({ detail }) => detail.message.id && refresh?.());
  on("htmx:finally:request", ({ detail: { ctx } }) => ctx.target?.id === "file-plan" && refresh?.());
  on("visibilitychange", () => refresh?.());
}
