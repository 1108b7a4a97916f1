// Shows the results only while the API gives them.

const results = /** @type {HTMLElement} */ (document.getElementById("results"));
const down = /** @type {HTMLElement} */ (document.getElementById("down"));

/** @param {string} path */
async function read(path) {
  const response = await fetch(path, { signal: AbortSignal.timeout(3000) });
  if (!response.ok) throw new Error(response.statusText);
  return response.text();
}

for (let shown = ""; ; await new Promise((resolve) => setTimeout(resolve, 1000))) {
  try {
    const status = await read("/api/agent-security/status");
    if (status !== shown) results.innerHTML = await read("/view");
    shown = status;
  } catch {
    results.replaceChildren();
    shown = "";
  }
  down.hidden = shown !== "";
}
