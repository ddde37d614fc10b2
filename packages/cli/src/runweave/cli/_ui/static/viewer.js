// Every page works without this. It keeps pages up to date, and adds the keys j, k and /.

const byId = (id) => document.getElementById(id);
const rows = () => [...document.querySelectorAll("[data-row]")];
const failing = new Set();
let shown = byId("live")?.outerHTML;

// Replace the live part of the page with that at the current address, keeping the focus.
async function refresh() {
  const address = location.href;
  const text = await (await get(byId("live").dataset.source ?? address)).text();
  const fresh = new DOMParser().parseFromString(text, "text/html").getElementById("live");
  if (address !== location.href || fresh.outerHTML === shown || isTyping()) return;
  shown = fresh.outerHTML;
  const focused = byId("live").contains(document.activeElement) && identity(document.activeElement);
  byId("live").replaceWith(fresh);
  const links = [...fresh.querySelectorAll("a")];
  links.find((link) => identity(link) === focused)?.focus({ preventScroll: true });
}

// A field in the live part that is in use would lose its text.
function isTyping() {
  const fields = [...byId("live").querySelectorAll("input")];
  return fields.some((field) => field.value !== field.defaultValue);
}

function identity(link) {
  return link.matches("[data-inplace]") ? link.closest("tr").id : link.getAttribute("href");
}

async function get(address) {
  const response = await fetch(address);
  if (!response.ok) throw new Error(response.statusText);
  return response;
}

// An open inbox is never redrawn: a click must land on what was read.
async function countWaiting() {
  const listed = "digest" in byId("main").dataset ? `?listed&${location.search.slice(1)}` : "";
  const { count, digest } = await (await get(new URL(`../waiting${listed}`, import.meta.url))).json();
  Object.assign(byId("count"), { textContent: count, hidden: !count });
  byId("changed").hidden = [undefined, digest].includes(byId("main").dataset.digest);
}

// The slower an answer, the longer the rest, so that a large store is not kept busy.
async function poll(work, pause = () => 1000) {
  const began = performance.now();
  if (!document.hidden) {
    await work().then(() => failing.delete(work), () => failing.add(work));
    byId("lost").hidden = !failing.size;
  }
  setTimeout(poll, Math.max(pause(), 10 * (performance.now() - began)), work, pause);
}

poll(countWaiting);
if (byId("live")) {
  const pause = () => ("slow" in byId("live").dataset ? 3000 : 1000); // what has ended may run again
  setTimeout(poll, pause(), async () => !getSelection().isCollapsed || refresh(), pause);
}

addEventListener("click", (event) => {
  const link = event.target.closest("a[data-inplace]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  history.replaceState(null, "", link.href);
  refresh().catch(() => location.reload());
});

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input, textarea")) return;
  const all = rows();
  const at = all.indexOf(document.activeElement);
  const search = document.querySelector("[type=search]");
  const next = { j: all[at + 1], k: all[at - 1], "/": search }[event.key];
  if (next) {
    event.preventDefault();
    next.focus();
  }
});
