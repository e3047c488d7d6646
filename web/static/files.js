// Fetches images, downloads and artifacts, which a browser would request without the session's key.
import { create, on } from "./page.js";
import { showProblem, UNREACHABLE } from "./problems.js";
import { fetchWithKey } from "./session.js";

async function fetchFile(url) {
  const response = await fetchWithKey(url).catch(() => {
    throw new Error(UNREACHABLE);
  });
  if (response.status === 401) throw new Error("You are signed out. Open Sayso's home page to sign in.");
  if (!response.ok) {
    const { detail } = await response.json().catch(() => ({}));
    throw new Error(detail ?? `The file could not be fetched (status ${response.status}).`);
  }
  const name = response.headers.get("Content-Disposition")?.match(/filename\*=UTF-8''(.*)/)?.[1];
  return { blob: await response.blob(), downloadName: name && decodeURIComponent(name) };
}

function save({ blob, downloadName }) {
  const href = URL.createObjectURL(blob);
  create("a", { href, download: downloadName ?? "" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export function setUpDownloads() {
  on("click", (event) => {
    const link = event.target.closest("a[download]");
    if (!link) return;
    event.preventDefault();
    fetchFile(link.href).then(save, ({ message }) => showProblem(message, link));
  });
}

// Images are cached by URL, because a streaming reply is rendered many times.
const images = new Map();

export function loadImages() {
  for (const image of document.querySelectorAll("img[data-src]:not([src])")) {
    const url = image.dataset.src;
    if (!images.has(url)) images.set(url, fetchFile(url).then(({ blob }) => URL.createObjectURL(blob)));
    images.get(url).then(
      (address) => (image.src = address),
      () => images.delete(url), // The alt text shows, and the next update tries again.
    );
  }
}

// The sandboxed frame has no origin, so the message goes to "*", and the frame cannot have the key.
export function loadArtifacts() {
  for (const frame of document.querySelectorAll("iframe[data-document]:not([src])")) {
    frame.addEventListener("load", () => frame.contentWindow.postMessage({ ...frame.dataset }, "*"));
    frame.src = "/sealed";
  }
}

async function elementFor(file) {
  if (file.downloadName) {
    save(file);
    return create("p", { textContent: `${file.downloadName} is in your downloads.` });
  }
  if (file.blob.type.startsWith("image/")) {
    return create("img", { src: URL.createObjectURL(file.blob), alt: "An image from a conversation" });
  }
  return create("pre", { textContent: await file.blob.text() });
}

// Fills the loader's empty page, where an address that is not a page was opened in a tab.
export async function showFile(url) {
  const explain = ({ message }) => create("p", { textContent: message, role: "alert" });
  document.title = "Sayso";
  document.documentElement.lang = "en";
  document.head.append(
    create("meta", { name: "viewport", content: "width=device-width, initial-scale=1" }),
    create("link", { rel: "stylesheet", href: new URL("file.css", import.meta.url) }),
  );
  const content = await fetchFile(url).then(elementFor, explain);
  document.body.append(content);
}
