// Turns off each control that the session's token has no scope for, as controls appear.
//
// A control is judged by the request that it would send. One that needs a further scope for what
// it asks, as saving a rule from a card does, names that scope in `data-needs`.
import { byId } from "./page.js";

const { missing, refused } = byId("token-limits").dataset;
const refusedRequest = new RegExp(`^(${refused})/?$`);
const METHODS = { "hx-post": "POST", "hx-delete": "DELETE", "hx-get": "GET", href: "GET" };

function requestOf(element) {
  const attribute = Object.keys(METHODS).find((name) => element?.hasAttribute(name));
  return attribute && `${METHODS[attribute]} ${element.getAttribute(attribute).split(/[?#]/)[0]}`;
}

function isRefused(control) {
  const request = requestOf(control) ?? (control.type === "button" ? "" : requestOf(control.form));
  return missing.split(" ").includes(control.dataset.needs) || refusedRequest.test(request);
}

function turnOff() {
  for (const control of document.querySelectorAll(":is(button, input, select, textarea):enabled, a[href^='/']")) {
    if (!isRefused(control)) continue;
    control.title = "This browser's token has no scope for this.";
    if (control.matches("a")) control.removeAttribute("href");
    else control.disabled = true;
  }
}

new MutationObserver(turnOff).observe(document.body, {
  childList: true,
  subtree: true,
  attributeFilter: ["disabled", "href"],
});
turnOff();
