// Fetches the views that the broker renders, keeps the inbox live, and sends decisions.
// It builds no markup of its own, and decides nothing.

/** @typedef {{version: string, pending: [string, number][], activity: number, hold: string | null, person: string}} Pulse */

/** The broker answers a pulse within three seconds. */
const PULSE_MS = 6000;
const MAX_CARDS = 25;
/** After the cards move, a click that was meant for another must not count. */
const SETTLE_MS = 400;

/** @param {string} selector */
const find = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));
/** @param {string} selector @param {ParentNode} root */
const all = (selector, root = document) => /** @type {HTMLElement[]} */ ([...root.querySelectorAll(selector)]);
const main = find("main");
const route = () => location.hash.slice(1) || "inbox";

/** Absent while the broker cannot be reached, or nobody is signed in. @type {Pulse | undefined} */
let pulse;
let moved = -SETTLE_MS;
/** The activity that the view on show has taken in. */
let drawnAt = 0;
/** Another tab may sign in as someone else, and this one must go on as who it shows. */
let token = localStorage.getItem("token");
/** Views are drawn one at a time. */
let drawing = Promise.resolve();
let statusTimer = 0;

/** @param {string} path @param {RequestInit} options */
async function request(path, options = {}) {
  const headers = { "x-grantgate-page": String(token) };
  const response = await fetch(`/page/${token}/${path}`, { ...options, headers }).catch((error) => {
    close("unreachable");
    throw error;
  });
  if (response.status === 401) {
    close("signed-out");
    token = localStorage.getItem("token");
  }
  if (response.ok) return response;
  const { detail, code } = await response.json();
  throw new Error(detail, { cause: code });
}

/** Shows nothing of the broker's, and no button. @param {string} why */
function close(why) {
  pulse = undefined;
  document.title = why === "unreachable" ? "SAFE HOLD · grantgate" : "grantgate";
  for (const part of all(".live, #banner")) part.hidden = true;
  say("");
  if (main.dataset.view === why) return;
  main.dataset.view = why;
  main.replaceChildren(/** @type {HTMLTemplateElement} */ (find(`#${why}`)).content.cloneNode(true));
}

/** @param {string} message */
function say(message) {
  find("#status").textContent = message;
  clearTimeout(statusTimer);
  statusTimer = setTimeout(() => find("#status").replaceChildren(), 6000);
}

/** @param {string} view */
async function fragment(view) {
  const template = document.createElement("template");
  template.innerHTML = await (await request(view)).text();
  for (const time of template.content.querySelectorAll("time")) {
    const date = new Date(time.dateTime);
    const dateStyle = date.toDateString() === new Date().toDateString() ? undefined : "medium";
    time.textContent = date.toLocaleString([], { dateStyle, timeStyle: "short" });
  }
  return template.content;
}

/** @param {boolean} afresh Fetch the view again, even if it is the one on show. */
function draw(afresh) {
  drawing = drawing
    .then(async () => {
      const view = route();
      if (!pulse) return;
      if (afresh || main.dataset.view !== view) await show(view);
      if (view === "inbox") await drawCards();
      if (view === "inbox" && pulse && pulse.activity !== drawnAt) await drawUnknown();
    })
    .catch((error) => {
      if (pulse) say(error.message);
    });
}

/** @param {string} view */
async function show(view) {
  drawnAt = pulse?.activity ?? 0;
  const content = await fragment(view).catch((error) => String(error.message));
  const focused = document.activeElement?.getAttribute("name");
  if (!pulse) return;
  main.replaceChildren(content);
  main.dataset.view = view;
  all(`[name="${focused}"]`, main)[0]?.focus();
  const section = `#${view.split("?")[0]?.replace("call", "history")}`;
  for (const link of all("nav a")) link.ariaCurrent = link.getAttribute("href") === section ? "page" : null;
}

async function drawUnknown() {
  drawnAt = pulse?.activity ?? 0;
  const [notice, old] = [(await fragment("inbox")).querySelector("#unknown"), document.getElementById("unknown")];
  if (!notice || !old || notice.isEqualNode(old)) return;
  old.replaceWith(notice);
  moved = performance.now();
}

/** Cards that have not changed stay, with what the person has typed. New ones go last. */
async function drawCards() {
  const pending = pulse?.pending ?? [];
  const wanted = new Map(pending.slice(0, MAX_CARDS));
  for (const card of all("article").filter((card) => !wanted.has(card.id))) {
    const next = /** @type {HTMLElement | null} */ (card.nextElementSibling);
    if (card.contains(document.activeElement)) next?.focus({ preventScroll: true });
    card.remove();
    moved = performance.now();
  }
  for (const [id, edition] of wanted) {
    const old = document.getElementById(id);
    if (old?.dataset.edition === String(edition)) continue;
    // It may have been decided meanwhile.
    const card = (await fragment(`card?id=${id}`).catch(() => undefined))?.querySelector("article");
    if (!pulse) return;
    if (!card) continue;
    card.dataset.edition = String(edition);
    if (old) {
      // What it would do is the same, so only the way to decide is drawn again.
      const note = /** @type {HTMLInputElement} */ (old.querySelector("[name=note]"));
      card.querySelector("[name=note]")?.replaceWith(note);
      old.querySelector("footer")?.replaceWith(card.querySelector("footer") ?? "");
      old.dataset.edition = String(edition);
      moved = performance.now();
    } else find("#cards").append(card);
  }
  if (!pulse) return;
  find("#empty").hidden = pending.length > 0;
  find("#further").hidden = pending.length <= MAX_CARDS;
  find("#further").textContent = `${pending.length - MAX_CARDS} more wait, and appear as you decide these.`;
}

/** @param {Pulse} next */
function beat(next) {
  const [last, waiting] = [pulse, next.pending.length];
  pulse = next;
  document.title = waiting ? `(${waiting}) grantgate` : "grantgate";
  find("#count").textContent = waiting ? String(waiting) : "";
  for (const part of all(".live")) part.hidden = false;
  find("#person").textContent = next.person === "the operator" ? "Account" : next.person;
  find("#notify").hidden = globalThis.Notification?.permission !== "default";
  find("#banner").hidden = !next.hold;
  find("#banner").textContent = `Everything is on hold (${next.hold}). Agents can only read.`;
  find("#hold").dataset.action = JSON.stringify({ action: next.hold ? "resume" : "hold" });
  find("#hold button").textContent = next.hold ? "Resume" : "Hold everything";

  const isNew = last && next.pending.some(([id]) => !last.pending.some(([known]) => known === id));
  if (isNew && !document.hasFocus() && globalThis.Notification?.permission === "granted") {
    // A lock screen may show it, so it says nothing of the call.
    const body = waiting === 1 ? "A call waits for you." : `${waiting} calls wait for you.`;
    new Notification("grantgate", { body }).onclick = () => window.focus();
  }
  const isInUse = main.querySelector(":is(select:open, details[open], button:focus-visible, a:focus-visible)");
  draw(route() !== "inbox" && next.activity !== drawnAt && !isInUse);
}

async function watch() {
  for (;;) {
    try {
      const seen = pulse ? `?seen=${pulse.version}` : "";
      beat(await (await request(`pulse${seen}`, { signal: AbortSignal.timeout(PULSE_MS) })).json());
    } catch {
      if (main.dataset.view !== "signed-out") close("unreachable");
      await new Promise((resolve) => setTimeout(resolve, 500));
    }
  }
}

/** @param {ArrayBuffer | null} bytes */
const toHex = (bytes) => [...new Uint8Array(bytes ?? [])].map((byte) => byte.toString(16).padStart(2, "0")).join("");
/** @param {string} text */
const fromHex = (text) => Uint8Array.from(text.match(/../g) ?? [], (pair) => Number.parseInt(pair, 16));

async function newPasskey() {
  const [name, random] = [pulse?.person ?? "", () => crypto.getRandomValues(new Uint8Array(16))];
  const made = await navigator.credentials.create({
    publicKey: {
      rp: { name: "grantgate" },
      user: { id: random(), name, displayName: name },
      challenge: random(),
      pubKeyCredParams: [-7, -8].map((alg) => ({ type: "public-key", alg })),
      authenticatorSelection: { userVerification: "required" },
    },
  });
  const { rawId, response } = /** @type {PublicKeyCredential & {response: AuthenticatorAttestationResponse}} */ (made);
  return { id: toHex(rawId), algorithm: response.getPublicKeyAlgorithm(), public_key: toHex(response.getPublicKey()) };
}

/** @param {string} id @param {string} digest */
async function sign(id, digest) {
  const signed = await navigator.credentials.get({
    publicKey: {
      challenge: fromHex(digest),
      allowCredentials: [{ type: "public-key", id: fromHex(id) }],
      userVerification: "required",
    },
  });
  const { response } = /** @type {PublicKeyCredential & {response: AuthenticatorAssertionResponse}} */ (signed);
  return {
    authenticator_data: toHex(response.authenticatorData),
    client_data: toHex(response.clientDataJSON),
    signature: toHex(response.signature),
  };
}

/** @param {HTMLFormElement} form */
async function act(form) {
  if (form.ariaBusy) return;
  const action = JSON.parse(form.dataset.action ?? "");
  for (const input of form.querySelectorAll("input")) {
    action[input.name] = input.type === "number" ? input.valueAsNumber : input.value;
  }
  form.ariaBusy = "true";
  try {
    if (action.action === "passkey") action.passkey = await newPasskey();
    if (form.dataset.passkey) action.assertion = await sign(form.dataset.passkey, action.digest);
    say((await (await request("act", { method: "POST", body: JSON.stringify(action) })).json()).message);
    draw(route() !== "inbox");
  } catch (error) {
    const [{ message, cause }, place] = [/** @type {Error} */ (error), form.querySelector(".error")];
    if (place?.isConnected) place.textContent = message;
    // A card that was out of date goes away, and would take the reason with it.
    if (pulse && (!place || cause === "not_pending" || cause === "grant_superseded")) say(message);
  } finally {
    form.ariaBusy = null;
  }
}

/** @param {HTMLFormElement} form @param {HTMLElement | null} submitter */
function filter(form, submitter) {
  const fields = [...new FormData(form, submitter)].filter(([, value]) => value);
  location.hash = `${form.dataset.view}?${new URLSearchParams(fields.map(([name, value]) => [name, String(value)]))}`;
}

document.addEventListener("submit", (event) => {
  event.preventDefault();
  const form = /** @type {HTMLFormElement} */ (event.target);
  if (form.dataset.view) filter(form, event.submitter);
  else act(form);
});

document.addEventListener("change", (event) => {
  if (event.target instanceof HTMLSelectElement && event.target.form) filter(event.target.form, null);
});

document.addEventListener("click", async (event) => {
  const target = /** @type {HTMLElement} */ (event.target);
  if (event.detail > 0 && target.closest("article form button") && performance.now() - moved < SETTLE_MS) {
    event.preventDefault();
    say("The list had just moved, so that click did not count.");
  } else if (target.dataset.more) {
    const rest = await fragment(target.dataset.more);
    const next = /** @type {HTMLElement | null} */ (rest.querySelector(".more") ?? target.closest("article"));
    target.replaceWith(rest);
    next?.focus({ preventScroll: true });
  } else if (target.id === "notify") {
    target.hidden = (await Notification.requestPermission()) !== "default";
  }
});

document.addEventListener("keydown", (event) => {
  const target = /** @type {HTMLElement} */ (event.target);
  if (event.key === "Escape") target.closest("article")?.focus();
  if (target.matches("input, select") || event.ctrlKey || event.metaKey || event.altKey) return;
  const [cards, card] = [all("article"), target.closest("article")];
  const at = card ? cards.indexOf(card) : -1;
  /** @type {Record<string, HTMLElement | null | undefined>} */
  const places = {
    j: cards[at + 1],
    k: cards[Math.max(at - 1, 0)],
    a: card?.querySelector("[name=confirm], .primary"),
    d: card?.querySelector("[name=note]"),
  };
  if (places[event.key]) event.preventDefault();
  places[event.key]?.focus();
});

async function arrive() {
  const code = /^#login=(\w+)$/.exec(location.hash)?.[1];
  if (!code) return draw(false);
  history.replaceState(null, "", "/");
  const response = await fetch("/page/login", { method: "POST", body: JSON.stringify({ code }) }).catch(() => {});
  // A spent link must not leave whoever was signed in before to pass for the newcomer.
  token = response?.ok ? (await response.json()).token : null;
  if (token) localStorage.setItem("token", token);
  else localStorage.removeItem("token");
  draw(true);
}

window.addEventListener("hashchange", arrive);
arrive().then(watch);
