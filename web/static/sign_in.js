// Remembers the page at which the sign-in form appeared, so that loader.js can return to it.
// The address is the browser's own and is never taken from a link, so it cannot be another site's.
if (location.pathname !== "/sign-in") {
  sessionStorage.setItem("asked-for", location.href);
  // The link that the server prints at its start opens in another tab, which shares only this storage.
  localStorage.setItem("asked-for", JSON.stringify({ address: location.href, until: Date.now() + 10 * 60_000 }));
}
