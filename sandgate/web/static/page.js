// Fetches pages with the session's key, and keeps their live parts fresh. The server makes all the HTML.

const POLL_MS = 1500;
const TYPING_MS = 200;
const STEADY_MS = 600;
const GONE = "sandgate ui has stopped, so this page is out of date. Run it again in a terminal, and open its new link.";
const LOCKED = "This page is locked: its link works only once. Run sandgate ui again in a terminal, and open its new link.";

const byId = (id) => document.getElementById(id);
const here = () => location.pathname + location.search;
const served = new Map(); // Each live part's HTML as it came, by id.
let latest = 0; // An answer to an older request than this is dropped.
let shown = null;
let posting = false;
let typing;

function report(trouble) {
  byId("trouble").hidden = !trouble;
  if (byId("trouble").textContent !== trouble) byId("trouble").textContent = trouble;
}

async function request(address, { body, polling } = {}) {
  const headers = { "X-Sandgate-Key": localStorage.getItem("key") ?? "" };
  if (polling) headers["X-Sandgate-Polling"] = "1";
  try {
    const answer = await fetch(`/view${address}`, { method: body ? "POST" : "GET", headers, body });
    if (answer.ok || answer.status === 422) {
      const page = new DOMParser().parseFromString(await answer.text(), "text/html");
      report("");
      return page;
    }
    report(answer.status === 401 ? LOCKED : `The request failed with status ${answer.status}. See the terminal of sandgate ui.`);
  } catch {
    report(GONE);
  }
  return null;
}

function markTab() {
  for (const tab of document.querySelectorAll("nav a")) {
    tab.ariaCurrent = tab.pathname === byId("main").dataset.tab ? "page" : null;
  }
  const count = document.querySelector("nav .count")?.textContent;
  const title = document.querySelector("h1")?.textContent ?? "";
  document.title = `${count ? `(${count}) ` : ""}${title} · Sandgate`;
}

async function show(address, body) {
  const number = ++latest;
  const focused = body && document.activeElement.id;
  document.body.ariaBusy = "true";
  const page = await request(address, { body });
  if (number !== latest) return;
  document.body.ariaBusy = null;
  if (!page) return;
  shown = here();
  served.clear();
  for (const part of page.querySelectorAll("[data-live]")) served.set(part.id, part.innerHTML);
  for (const id of ["top", "main"]) byId(id).replaceWith(page.getElementById(id));
  markTab();
  const faulty = document.querySelector("[aria-invalid]");
  if (!faulty && !(focused && byId(focused))) scrollTo(0, 0);
  (faulty || (focused && byId(focused)) || byId("main")).focus({ preventScroll: !faulty });
  for (const part of document.querySelectorAll("[data-load]")) {
    request(part.dataset.load).then((more) => more && part.replaceChildren(...more.getElementById("main").children));
  }
}

function inUse(part) {
  const selection = getSelection();
  const edited = [...part.querySelectorAll("input:focus")].length > 0;
  return edited || (!selection.isCollapsed && part.contains(selection.anchorNode));
}

async function refresh({ asked } = {}) {
  const number = asked ? ++latest : latest;
  const page = await request(document.querySelector("main [data-live]") ? here() : "/status", { polling: !asked });
  if (!page || number !== latest) return;
  const focused = document.activeElement;
  for (const fresh of page.querySelectorAll("[data-live]")) {
    const part = byId(fresh.id);
    if (!part || served.get(part.id) === fresh.innerHTML || inUse(part)) continue;
    served.set(part.id, fresh.innerHTML);
    part.replaceChildren(...fresh.childNodes);
    if ("steady" in part.dataset) {
      // A click that was on its way must not approve what has just moved under the pointer.
      part.classList.add("moving");
      setTimeout(() => part.classList.remove("moving"), STEADY_MS);
    }
  }
  if (!focused.isConnected) byId(focused.id)?.focus({ preventScroll: true });
  markTab();
}

function go(address) {
  if (address !== here()) history.pushState(null, "", address);
  return show(address);
}

function filter(form) {
  history.replaceState(null, "", `/?${new URLSearchParams(new FormData(form))}`);
  shown = here();
  refresh({ asked: true });
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='/']");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  go(link.getAttribute("href"));
});

document.addEventListener("submit", async (event) => {
  event.preventDefault();
  const form = event.target;
  if (form.matches("[data-filter]")) return filter(form);
  if (posting) return;
  posting = true;
  await show(form.getAttribute("action"), new URLSearchParams(new FormData(form, event.submitter)));
  posting = false;
});

document.addEventListener("input", (event) => {
  const form = event.target.closest("[data-filter]");
  clearTimeout(typing);
  if (form) typing = setTimeout(() => form.isConnected && filter(form), TYPING_MS);
});

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input, select")) {
    if (event.key === "Escape") event.target.blur();
  } else if (event.key === "/" && document.querySelector("[type=search]")) {
    event.preventDefault();
    document.querySelector("[type=search]").focus();
  } else if (event.key === "j" || event.key === "k") {
    const steps = [...document.querySelectorAll("[data-step]")];
    const at = steps.findIndex((step) => step.contains(document.activeElement));
    steps[Math.max(0, at + (event.key === "j" ? 1 : -1))]?.focus();
  } else {
    byId(`tab-${event.key}`)?.click();
  }
});

addEventListener("popstate", () => (holdsToken() ? enter() : here() !== shown && show(here())));

const holdsToken = () => /^#[\w-]{32}$/.test(location.hash);

async function enter() {
  if (holdsToken()) {
    const headers = { "X-Sandgate-Key": location.hash.slice(1) };
    history.replaceState(null, "", here());
    const answer = await fetch("/session", { method: "POST", headers }).catch(() => null);
    if (answer?.ok) localStorage.setItem("key", await answer.text());
  }
  await show(here());
}

await enter();
for (;;) {
  await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  if (!document.hidden && shown && !document.body.ariaBusy) await refresh();
}
