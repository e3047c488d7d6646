// Keeps the home page's project, model and worktree with its draft, so that it goes where it was meant to.
import { loadDraft, saveDraft } from "./drafts.js";
import { on } from "./page.js";
import { showProblem } from "./problems.js";

const KEY = "choices:new";
const PROJECT_GONE = "The project that was chosen is no longer available. Choose another before you send this.";

const offers = (select, value) => [...select.options].some((option) => option.value === value);

// A link that names a project overrules the draft, but reloading that link's page does not.
const cameByProjectLink = () =>
  new URLSearchParams(location.search).has("project") && performance.getEntriesByType("navigation")[0].type === "navigate";

// Restores the choices. Returns a function that saves them if there is a draft, or else forgets them.
export function setUpChoices(form) {
  const { project, model } = form.elements;
  const saved = JSON.parse(loadDraft(KEY) || "{}");
  let projectId = cameByProjectLink() ? project.value : (saved.project ?? project.value);
  // The offer of a worktree is fetched later, so its saved choices wait here.
  let awaited = projectId === saved.project ? saved.offer : undefined;

  const showProject = () => {
    if (!offers(project, projectId)) {
      [projectId, awaited] = ["", undefined];
      showProblem(PROJECT_GONE, project);
    }
    project.value = projectId;
  };
  const showOffer = ({ worktree, base }) => {
    if (!awaited || !worktree) return;
    worktree.checked = awaited.worktree;
    if (offers(base, awaited.base)) base.value = awaited.base;
    awaited = undefined;
  };

  showProject();
  project.dispatchEvent(new Event("change"));
  // A model that a server offers is not in the list yet.
  if (saved.model && !offers(model, saved.model)) model.add(new Option(saved.model));
  if (offers(model, saved.model)) model.value = saved.model;

  project.addEventListener("input", () => ([projectId, awaited] = [project.value, undefined]));
  // A new list of projects must not change the choice.
  on("htmx:before:settle", ({ detail: { task } }) => {
    if (task.target !== project) return showOffer(form.elements);
    const before = projectId;
    showProject();
    if (projectId !== before) project.dispatchEvent(new Event("change"));
  });

  return (hasDraft) => {
    const { worktree, base } = form.elements;
    const offer = awaited ?? (worktree && { worktree: worktree.checked, base: base.value });
    saveDraft(KEY, hasDraft ? JSON.stringify({ project: projectId, model: model.value, offer }) : "");
  };
}
