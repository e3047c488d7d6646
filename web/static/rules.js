// The rules page: keeps its address, its scopes and its results in step with what is chosen.
import { byId, on } from "./page.js";

// A scope that cannot take the policy is never swapped for another, which could be a wider one.
function offerScopes() {
  const scopes = byId("draft-scope");
  for (const option of scopes?.options ?? []) {
    option.disabled = !option.dataset.policies.split(" ").includes(byId("draft-policy").value);
    if (option.disabled && option.selected) scopes.value = "";
  }
}

let shown = byId("rules");
let policy; // Until the user has touched the draft, each project shows its own default.

on("input", ({ target }) => {
  if (!target.closest("#rules form")) return;
  byId("verdict").replaceChildren();
  if (!target.closest("#draft")) return;
  byId("draft-result").replaceChildren();
  policy = byId("draft-policy").value;
  offerScopes();
});

// Until the chosen project's content has arrived, the forms would name another project.
byId("rule-place").addEventListener("change", () => (shown.inert = true));

// The draft keeps its text and its policy when that content is replaced.
on("htmx:finally:swap", () => {
  if (shown === byId("rules")) return;
  shown = byId("rules");
  history.replaceState(null, "", shown.dataset.address);
  const policies = byId("draft-policy");
  if ([...policies.options].some(({ value }) => value === policy)) policies.value = policy;
  offerScopes();
});

offerScopes();
