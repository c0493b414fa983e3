// The server renders every page. This keeps them fresh, and sends the playground's form.
"use strict";

const SHORTEST_PAUSE_MS = 2000;
const LOGIN_TRIES = 100;
const TIME_FORMS = {
  full: { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit" },
  clock: { hour: "2-digit", minute: "2-digit" },
  day: { month: "short", day: "numeric" },
};

function showLocalTimes(root) {
  for (const time of root.querySelectorAll("time")) {
    const form = { ...TIME_FORMS[time.dataset.form], hourCycle: "h23" };
    time.textContent = new Date(time.dateTime).toLocaleString(undefined, form);
  }
  return root;
}

async function load(address, options) {
  const response = await fetch(address, options);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  return { response, page: showLocalTimes(page) };
}

// Nothing may move under someone who is reading, typing, or about to press Approve.
function inUse(region) {
  const selection = getSelection();
  return (
    region.querySelector("form:hover, form:focus-within, :focus-visible, details[open]") ||
    [...region.querySelectorAll("input")].some((input) => input.value) ||
    (!selection.isCollapsed && region.contains(selection.anchorNode))
  );
}

async function refresh() {
  const { response, page } = await load(location.href, { signal: AbortSignal.timeout(60000) });
  if (page.getElementById("login")) return location.assign("/login");
  if (!response.ok) throw new Error(response.statusText);
  for (const region of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(region.id);
    if (fresh && !fresh.isEqualNode(region) && !inUse(region)) region.replaceWith(fresh);
  }
}

async function keepFresh(pulse) {
  let took = 0;
  for (let live = true; ; ) {
    pulse.textContent = live ? "Live" : "Out of date: reconnecting";
    pulse.className = live ? "OK" : "FAILED";
    // A page that is costly to make is asked for less often: calls share its process.
    await new Promise((wake) => setTimeout(wake, Math.max(SHORTEST_PAUSE_MS, 20 * took)));
    if (document.hidden) continue;
    const started = performance.now();
    live = await refresh().then(() => true, () => false);
    took = Math.min(performance.now() - started, 1500);
  }
}

// By fetch, so that a reload has no POST to repeat.
async function send(event) {
  event.preventDefault();
  const form = event.target;
  const button = form.querySelector("button");
  const answer = document.getElementById("answer");
  button.disabled = true;
  answer.replaceChildren();
  try {
    const body = new URLSearchParams(new FormData(form));
    const { page } = await load(form.action, { method: "POST", body });
    if (page.getElementById("login")) return location.assign("/login");
    answer.replaceChildren(...page.getElementById("answer").childNodes);
  } catch {
    answer.textContent = "Reach did not answer. Send this form again: a write is not repeated.";
  } finally {
    button.disabled = false;
  }
}

// The code comes in the fragment, which no server or proxy logs.
async function redeem() {
  const code = new URLSearchParams(location.hash.slice(1)).get("code");
  if (!code) return;
  history.replaceState(null, "", "/login");
  for (let tries = 1; ; tries++) {
    const body = new URLSearchParams({ code });
    const { response, page } = await load("/login", { method: "POST", body });
    if (response.ok) return location.replace("/");
    // 409: another worker made this code.
    if (response.status !== 409 || tries === LOGIN_TRIES) {
      return document.getElementById("refusal").replaceWith(page.getElementById("refusal"));
    }
  }
}

showLocalTimes(document);
document.getElementById("send")?.addEventListener("submit", send);
if (document.getElementById("login")) {
  addEventListener("hashchange", redeem);
  redeem();
} else if (!document.querySelector("[data-still]")) {
  keepFresh(document.getElementById("pulse"));
}
