// Fetches the page at this address with the session's key, which a link cannot send.
// http/sessions.py says why. This is a classic script, because it must run while the parser waits.
{
  const { dataset, src } = document.currentScript;

  const loadPage = () => {
    // The request blocks, so that the page is parsed as part of this navigation. Fragments,
    // autofocus and scroll positions then work as usual, and no blank page is painted in between.
    const request = new XMLHttpRequest();
    request.open("GET", location.href, false);
    request.setRequestHeader("Sayso-Session", localStorage.getItem("session") ?? "none");
    request.send();

    history.replaceState(null, "", request.responseURL + location.hash); // There may have been a redirect.
    if (request.getResponseHeader("Content-Type")?.startsWith("text/html")) {
      document.write(request.responseText);
    } else {
      import(new URL("files.js", src)).then(({ showFile }) => showFile(location.href));
    }
  };

  // Returns the page that sign_in.js remembered, and forgets it.
  const takeAskedFor = () => {
    const inThisTab = sessionStorage.getItem("asked-for");
    const inAnyTab = JSON.parse(localStorage.getItem("asked-for"));
    sessionStorage.removeItem("asked-for");
    localStorage.removeItem("asked-for");
    return inThisTab ?? (inAnyTab?.until > Date.now() ? inAnyTab.address : "/");
  };

  try {
    if (dataset.session) {
      localStorage.setItem("session", dataset.session);
      location.replace(takeAskedFor());
    } else {
      loadPage();
    }
  } catch ({ name }) {
    const problem =
      name === "NetworkError"
        ? "Sayso could not be reached. Check that it is running, then reload the page."
        : "Sayso keeps your sign-in in this site's storage. Allow site data, then sign in again.";
    document.write(`<title>Sayso</title><p role="alert">${problem}</p>`);
  }
}
