// Moves the focus into the plan of an undo when it appears, and back when it closes.
import { on } from "./page.js";
import { clearProblem } from "./problems.js";

export function setUpUndoPlans() {
  const openers = new WeakMap();

  on("htmx:before:request", ({ detail: { ctx } }) => {
    if (!ctx.target?.matches?.(".plan") || ctx.target.contains(ctx.sourceElement)) return;
    openers.set(ctx.target, ctx.sourceElement.querySelector("button") ?? ctx.sourceElement);
  });
  on("htmx:finally:request", ({ detail: { ctx } }) => {
    if (!ctx.target?.matches?.(".plan") || !ctx.response?.raw.ok) return;
    ctx.target.focus({ preventScroll: true });
    ctx.target.scrollIntoView({ block: "nearest" });
  });

  on("click", ({ target }) => {
    const plan = target.closest(".close-plan")?.closest(".plan");
    if (!plan) return;
    plan.replaceChildren();
    const opener = openers.get(plan);
    (opener?.isConnected ? opener : plan.closest(".call-line")?.querySelector("summary"))?.focus();
  });
  // A plan or an error is about the files that were ticked when it appeared.
  on("change", ({ target }) => {
    if (!target.closest(".choose")) return;
    const call = target.closest(".call-line, .review");
    call.querySelector(".plan")?.replaceChildren();
    clearProblem(call);
  });
}
