// Keeps what has been written but not sent: text in localStorage, and attachments in IndexedDB.
//
// Drafts belong to one user. Signing out removes them, and so does another user's signing in.
// They outlast a session that merely ends, so that nothing is lost by having to sign in again.
import { on } from "./page.js";
import { clearProblem, showProblem } from "./problems.js";

const OWNER = "drafts-of";
const DRAFT_KEY = /^(draft|sending|choices|comments|card):/;
const STORE = "attachments";
const NO_ROOM_FOR_TEXT =
  "This browser has no room to keep this draft, so a reload would lose some of it. You can still send it.";
const NO_ROOM_FOR_FILES =
  "This browser could not keep the attachments, so a reload would lose them. You can still send them.";

let user;
let database;
const unstored = new Map(); // The texts for which storage had no room, by key.

// A tab may stay open after its user has signed out in another.
const isOwner = () => localStorage.getItem(OWNER) === user;

export const draftKeys = () => Object.keys(localStorage).filter((key) => DRAFT_KEY.test(key));
export const loadDraft = (key) => unstored.get(key) ?? localStorage.getItem(key) ?? "";

// Saves a text, or removes an empty one. If there is no room, that is said once, beside `field`.
export function saveDraft(key, text, field) {
  if (!isOwner()) return void unstored.set(key, text);
  try {
    if (text) localStorage.setItem(key, text);
    else localStorage.removeItem(key);
    if (unstored.delete(key) && field) clearProblem(field.closest("form, .comment"));
  } catch {
    if (field && !unstored.has(key)) showProblem(NO_ROOM_FOR_TEXT, field);
    unstored.set(key, text);
  }
}

function openDatabase() {
  const request = indexedDB.open("drafts");
  request.onupgradeneeded = () => request.result.createObjectStore(STORE);
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

async function transact(mode, ask) {
  database ??= openDatabase();
  const transaction = (await database).transaction(STORE, mode);
  const request = ask(transaction.objectStore(STORE));
  transaction.commit(); // The page may be about to close.
  return new Promise((resolve, reject) => {
    transaction.oncomplete = () => resolve(request.result);
    transaction.onabort = () => reject(transaction.error);
  });
}

// A browser that cannot open the database has nothing in it to load or to remove.
const tryTo = (mode, ask) => transact(mode, ask).catch(() => undefined);

export const loadAttachments = async (key) => (await tryTo("readonly", (store) => store.get(key))) ?? [];

export async function saveAttachments(key, attachments, control) {
  if (!isOwner()) return;
  // The old list goes first, so that a failure cannot bring back a file that was removed.
  tryTo("readwrite", (store) => store.delete(key));
  if (!attachments.length) return;
  await transact("readwrite", (store) => store.put(attachments, key)).catch(() => {
    if (control) showProblem(NO_ROOM_FOR_FILES, control);
  });
}

function handOver(owner) {
  for (const key of draftKeys()) localStorage.removeItem(key);
  tryTo("readwrite", (store) => store.clear());
  localStorage.setItem(OWNER, owner);
}

// `signedIn` is the user's id, or undefined on a page that needs none.
export function setUpDrafts(signedIn) {
  user = signedIn;
  const owner = localStorage.getItem(OWNER);
  // The page on which the user signed out may have closed before the attachments were removed.
  if (owner === "" || (user && owner && owner !== user)) handOver(user ?? "");
  else if (user && !owner) localStorage.setItem(OWNER, user);

  on("signed-out", () => handOver(""));
  on("conversation-deleted", ({ detail: { value: id } }) => {
    for (const kind of ["draft", "sending", "comments"]) saveDraft(`${kind}:${id}`, "");
    saveAttachments(`draft:${id}`, []);
  });
}
