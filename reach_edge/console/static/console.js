// The server renders every page. This keeps them fresh, and sends the playground's form.
"use strict";

const SHORTEST_PAUSE_MS = 2000;
// A button ignores clicks for this long after it appears or is pressed, as they are accidental.
const STRAY_CLICK_MS = 1000;
const VERDICTS_AT_ONCE = 50;
// An answer that takes longer than this leaves the page out of date meanwhile.
const PATIENCE_MS = 5000;
const PAUSED = { textContent: "Paused while in use", className: "PENDING" };
const WAKING = { textContent: "Out of date: updating", className: "PENDING" };
const OUT_OF_DATE = { textContent: "Out of date: reconnecting", className: "FAILED" };
const BEHIND = { textContent: "Out of date: the registry is silent", className: "FAILED" };
const TIME_FORMS = {
  full: { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit" },
  clock: { hour: "2-digit", minute: "2-digit" },
  day: { month: "short", day: "numeric" },
};

// Times are shown in the reader's zone, and on a phone each cell carries its column's heading.
function prepare(root) {
  for (const table of root.querySelectorAll("table")) {
    const headings = table.querySelectorAll("th");
    for (const cell of table.querySelectorAll("td")) {
      if (!cell.textContent.trim()) cell.replaceChildren();
      else if (cell.cellIndex && headings[cell.cellIndex]) cell.dataset.heading = headings[cell.cellIndex].textContent.trim();
    }
  }
  for (const time of root.querySelectorAll("time")) {
    const form = { ...TIME_FORMS[time.dataset.form], hourCycle: "h23" };
    time.textContent = new Date(time.dateTime).toLocaleString(undefined, form);
  }
  return root;
}

async function load(address, options) {
  const response = await fetch(address, options);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  return { response, page: prepare(page) };
}

// What a person is reading or about to press: under the pointer, focused or selected. A table
// counts too if they have scrolled into it.
function inUse() {
  const found = [...document.querySelectorAll("main :is(tr, a, button, pre, summary, [data-row]):hover, main :focus-visible")];
  const selection = getSelection();
  if (!selection.isCollapsed) {
    const range = selection.getRangeAt(0);
    found.push(...[range.startContainer, range.endContainer].map((node) => (node instanceof Element ? node : node.parentElement)));
    found.push(...[...document.querySelectorAll("[data-live]")].filter((region) => range.intersectsNode(region)));
  }
  for (const table of document.querySelectorAll("[data-live] :is(table, .waterfall)")) {
    const { top, bottom } = table.getBoundingClientRect();
    if (top < 0 && bottom > innerHeight / 2) found.push(table);
  }
  return found;
}

// The one rule of live updates: a change is made only if it neither replaces nor moves anything
// in use. It is tried, and undone before the browser paints. Returns whether it was made.
function changeUnlessDisturbing(region, change, undo) {
  const used = inUse();
  const before = used.map((each) => each.getBoundingClientRect());
  const [scrolled, height] = [scrollY, document.documentElement.scrollHeight];
  const isAbove = region.getBoundingClientRect().bottom <= 0;
  change();
  if (isAbove) scrollTo(scrollX, scrolled + document.documentElement.scrollHeight - height);
  const hasMoved = (each, index) => {
    const { top, left } = each.getBoundingClientRect();
    return Math.abs(top - before[index].top) > 1 || Math.abs(left - before[index].left) > 1;
  };
  if (!used.some(hasMoved)) return true;
  undo();
  scrollTo(scrollX, scrolled);
  return false;
}

// Returns whether it is now up to date.
function updateRegion(region, fresh) {
  const opened = [...region.querySelectorAll("details")].map((each) => each.open);
  fresh.querySelectorAll("details").forEach((each, index) => (each.open = opened[index] ?? each.open));
  if (fresh.isEqualNode(region)) return true;
  if (inUse().some((each) => region.contains(each))) return false;
  const { scrollLeft } = region;
  const isDone = changeUnlessDisturbing(region, () => region.replaceWith(fresh), () => fresh.replaceWith(region));
  (isDone ? fresh : region).scrollLeft = scrollLeft;
  return isDone;
}

function rowsOf(root) {
  return new Map([...root.querySelectorAll("[data-row]")].map((row) => [row.dataset.row, row]));
}

function pause(within) {
  for (const button of within.querySelectorAll("button[name=decision]")) {
    button.disabled = true;
    setTimeout(() => (button.disabled = false), STRAY_CLICK_MS);
  }
}

// A row with buttons never moves, changes or leaves, wherever the pointer is. Returns whether
// every new row was added.
async function updateInbox(inbox, fresh) {
  const shown = rowsOf(inbox);
  const listed = rowsOf(fresh);
  const added = [...listed].filter(([key]) => !shown.has(key)).map(([, row]) => row);
  const placeholder = shown.size ? [] : [...inbox.children];
  const swap = (from, to) => () => {
    from.forEach((each) => each.remove());
    inbox.append(...to);
  };
  const isWhole = !added.length || changeUnlessDisturbing(inbox, swap(placeholder, added), swap(added, placeholder));
  added.forEach(pause);
  // A row missing from the list may only have moved to the next page, so ask the server.
  const missing = [...shown.keys()].filter((key) => !listed.has(key) && !shown.get(key).matches(".decided"));
  while (missing.length) {
    const rows = missing.splice(0, VERDICTS_AT_ONCE).join(" ");
    for (const [key, verdict] of rowsOf(await loadFresh(`/verdicts?${new URLSearchParams({ rows })}`))) {
      shown.get(key).classList.add("decided");
      shown.get(key).querySelector(".verdict").textContent = verdict.textContent;
    }
  }
  return isWhole;
}

async function loadFresh(address) {
  const { response, page } = await load(address, { signal: AbortSignal.timeout(60000) });
  if (page.getElementById("login")) location.reload();
  if (!response.ok) throw new Error(response.statusText);
  return page;
}

// Returns why the page is not up to date, if it is not. Each part that was held back says so too.
async function refresh() {
  const page = await loadFresh(location.href);
  let isWhole = true;
  for (const count of document.querySelectorAll("[data-count]")) {
    count.textContent = page.getElementById(count.id)?.textContent ?? "";
  }
  for (const region of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(region.id);
    region.removeAttribute("data-held");
    if (fresh && updateRegion(region, fresh)) continue;
    region.setAttribute("data-held", "");
    isWhole = false;
  }
  const inbox = document.getElementById("inbox");
  if (inbox && !(await updateInbox(inbox, page.getElementById("inbox")))) isWhole = false;
  return behind(page) ?? (isWhole ? null : PAUSED);
}

function behind(page) {
  return page.querySelector("[data-behind]") ? BEHIND : null;
}

async function keepFresh(pulse) {
  const show = (state) => pulse.textContent === state.textContent || Object.assign(pulse, state);
  let wake = () => {};
  document.addEventListener("visibilitychange", () => (document.hidden ? show(WAKING) : wake()));
  for (let trouble = behind(document), wait = SHORTEST_PAUSE_MS; ; ) {
    const textContent = wait > PATIENCE_MS ? `Live, every ${5 * Math.ceil(wait / 5000)} s` : "Live";
    show(document.hidden ? WAKING : (trouble ?? { textContent, className: "OK" }));
    await new Promise((resolve) => setTimeout((wake = resolve), wait));
    if (document.hidden) continue;
    const started = performance.now();
    const late = setTimeout(show, PATIENCE_MS, OUT_OF_DATE);
    trouble = await refresh().catch(() => OUT_OF_DATE);
    clearTimeout(late);
    // A page that is costly to make is asked for less often: calls share its process.
    wait = Math.max(SHORTEST_PAUSE_MS, 20 * Math.min(performance.now() - started, 1500));
  }
}

// The tab's history keeps what was typed and the form's id, of which a write's key is made. So
// after a reload or Back, sending it again is a replay. Sensitive values are not kept.
function keepForm(form) {
  const owner = document.getElementById("principal").parentElement.textContent;
  const inputs = [...form.elements].filter((each) => each.name && !each.matches("[data-secret]") && (each.type !== "hidden" || each.name === "form_id"));
  const property = (input) => (input.type === "checkbox" ? "checked" : "value");
  const kept = history.state?.owner === owner && history.state.name === form.elements.name.value ? history.state : {};
  let wasSent = kept.wasSent;
  for (const input of inputs) {
    input[property(input)] = kept.values?.[input.name] ?? input[property(input)];
    if (!kept.values?.[input.name]) continue;
    for (let group = input.closest("details"); group; group = group.parentElement.closest("details")) group.open = true;
  }
  if (wasSent && form.elements.form_id) {
    say("This form was sent before. With the same arguments, sending it again shows that result and writes nothing.");
  }
  const save = (event) => {
    wasSent ||= event.type === "submit";
    const values = Object.fromEntries(inputs.map((each) => [each.name, each[property(each)]]));
    history.replaceState({ owner, name: form.elements.name.value, values, wasSent }, "");
  };
  // Browsers limit how often history may be written, so not at every key.
  for (const type of ["change", "submit"]) form.addEventListener(type, save);
  addEventListener("beforeunload", save);
}

function say(text) {
  const notice = Object.assign(document.createElement("p"), { className: "notice", textContent: text });
  document.getElementById("answer").replaceChildren(notice);
}

// Sent with fetch, so that reloading the page does not repeat the POST.
async function send(event) {
  event.preventDefault();
  const form = event.target;
  const button = form.querySelector("button.primary");
  const answer = document.getElementById("answer");
  button.disabled = true;
  say("Sending…");
  try {
    const body = new URLSearchParams(new FormData(form));
    const { page } = await load(form.action, { method: "POST", body });
    if (page.getElementById("login")) return location.reload();
    answer.replaceChildren(...page.getElementById("answer").childNodes);
  } catch {
    say("Reach did not answer. Send this form again: a write is not repeated.");
  } finally {
    button.disabled = false;
  }
  answer.focus({ preventScroll: true });
  answer.scrollIntoView({ block: "nearest" });
}

// The server reads a time without a zone as UTC, but the page shows times in the reader's.
function addZones({ formData }) {
  for (const name of ["since", "until"]) {
    const [, day, clock = "00:00"] = formData.get(name).trim().match(/^(\d{4}-\d\d-\d\d)(?:[ T]([\d:]+))?$/) ?? [];
    const time = new Date(`${day}T${clock}`);
    if (!isNaN(time)) formData.set(name, time.toISOString().replace(".000", ""));
  }
}

// The code comes in the fragment, which no server or proxy logs.
async function redeem() {
  const code = new URLSearchParams(location.hash.slice(1)).get("code");
  if (!code) return;
  history.replaceState(null, "", "/login");
  // Another site could log a person in as someone else, for whom they would then connect an account.
  const confirm = document.getElementById("confirm");
  if (confirm) {
    confirm.hidden = false;
    (await new Promise((pressed) => (confirm.onsubmit = pressed))).preventDefault();
  }
  const { response, page } = await load("/login", { method: "POST", body: new URLSearchParams({ code }) });
  if (response.ok) return location.replace(document.getElementById("login").elements.next.value);
  document.getElementById("refusal").replaceWith(page.getElementById("refusal"));
}

prepare(document);
const playground = document.getElementById("send");
if (playground) {
  keepForm(playground);
  playground.addEventListener("submit", send);
}
document.getElementById("filters")?.addEventListener("formdata", addZones);
// After the form is read: a disabled button's value is not sent.
document.getElementById("inbox")?.addEventListener("submit", (event) => setTimeout(pause, 0, event.target));
// A decision leads to its call's page, where the second half of a double click may land.
if (document.getElementById("call")) pause(document);
if (document.getElementById("login")) {
  addEventListener("hashchange", redeem);
  redeem();
} else if (!document.querySelector("[data-still]")) {
  keepFresh(document.getElementById("pulse"));
}
