// Small DOM functions that the other scripts share.

export const byId = (id) => document.getElementById(id);
export const on = (name, listener) => document.addEventListener(name, listener);

export function showProblem(text) {
  const box = Object.assign(document.createElement("div"), { className: "problem", role: "alert" });
  box.append(Object.assign(document.createElement("p"), { textContent: text }));
  byId("problem")?.replaceChildren(box);
}
