// @ts-check
// Keeps the page in step with the server and with the user.
/** @import {Screen} from "./types.js" */
import { addressOf, endpoint, explained, filters } from "./address.js";
import { h, update } from "./dom.js";
import * as explanation from "./explanation.js";
import { members, problems, summary } from "./overview.js";
import { owed, removals } from "./pending.js";
import { locations, placements } from "./placements.js";
import { rollouts } from "./rollouts.js";
import { services } from "./services.js";
import { workloads } from "./workloads.js";

const byId = (/** @type {string} */ id) => /** @type {HTMLElement} */ (document.getElementById(id));
const nameField = /** @type {HTMLInputElement} */ (byId("name"));
const namespaceField = /** @type {HTMLSelectElement} */ (byId("namespace"));
const unhealthyField = /** @type {HTMLInputElement} */ (byId("unhealthy"));

/** The filters and page numbers that the server was last asked for. */
let query = filters();
/** @type {EventSource?} */
let events = null;
/** @type {Screen?} */
let screen = null;

/** @param {() => void} [arrived] is called once, when the first screen has been drawn */
function connect(arrived) {
  events?.close();
  // A browser allows a site six connections; hidden tabs must not use them up.
  if (document.hidden) return;
  const source = (events = new EventSource(endpoint("events", query)));
  source.addEventListener("message", (event) => {
    screen = /** @type {Screen} */ (JSON.parse(event.data));
    notify(screen.hubError ? `The hub cannot be reached, so nothing here is current. ${screen.hubError}` : "");
    draw();
    explanation.refresh();
  });
  if (arrived) source.addEventListener("message", arrived, { once: true });
  source.addEventListener("elsewhere", explanation.refresh);
  source.addEventListener("error", () => notify(screen
    ? "This page is no longer live. Run flotilla dashboard again, and open the new link."
    : `This address gives no access by itself. Run flotilla dashboard '${location.origin}${addressOf(query, explained())}', and open the link that it prints.`));
}

/** @param {string} trouble is "" while the page is live */
function notify(trouble) {
  byId("notice").hidden = !trouble;
  update(byId("notice"), [new Text(trouble)]);
  update(byId("link"), [new Text(trouble ? "Offline" : "Live")]);
  byId("link").className = `state ${trouble ? "Failed" : "Healthy"}`;
  byId("screen").classList.toggle("outdated", Boolean(trouble));
  explanation.notify(trouble);
}

function draw() {
  const shown = screen;
  if (!shown) return;
  document.title = shown.totals.problems ? `(${shown.totals.problems}) flotilla` : "flotilla";
  update(namespaceField, ["", ...shown.namespaces].map((name) => h("option", { value: name, "data-key": name }, name || "All namespaces")));
  namespaceField.value = query.get("namespace") ?? "";
  // What a filter finds comes first: on a phone, the members alone fill several screens.
  const filtered = ["name", "namespace", "unhealthy"].some((filter) => query.has(filter));
  const sections = filtered
    ? [summary, workloads, rollouts, services, placements, owed, removals, problems, members, locations]
    : [summary, problems, members, rollouts, workloads, owed, removals, services, placements, locations];
  byId("screen").classList.toggle("filtered", filtered);
  update(byId("screen"), sections.map((section) => section(shown)).filter((node) => node !== false));
}

/** Shows what the address says, at the start and after Back or Forward. */
function followAddress() {
  if (!events || filters().toString() !== query.toString()) {
    query = filters();
    nameField.value = query.get("name") ?? "";
    unhealthyField.checked = query.has("unhealthy");
    connect();
  }
  explanation.show(explained());
}

/** Opens an explanation, or closes it for "", as a step that Back undoes. @param {string} path */
function explain(path) {
  if (path !== explained()) history.pushState(null, "", addressOf(query, path));
  explanation.show(path);
}

/** Scrolls to the first row of a list. @param {string} list */
function rewind(list) {
  const section = document.getElementById(list);
  section?.querySelector(".scroller")?.scrollTo({ top: 0 });
  section?.querySelector(".heading")?.scrollIntoView({ block: "nearest" });
}

function filter() {
  query = new URLSearchParams();
  if (nameField.value) query.set("name", nameField.value);
  if (namespaceField.value) query.set("namespace", namespaceField.value);
  if (unhealthyField.checked) query.set("unhealthy", "1");
  history.replaceState(null, "", addressOf(query, ""));
  connect(() => {
    rewind("workloads");
    scrollTo({ top: 0 });
  });
}

/** @param {MouseEvent} event */
function click(event) {
  const { target } = event;
  // With a modifier, the browser opens a link in a tab or window of its own.
  if (!(target instanceof Element) || event.ctrlKey || event.metaKey || event.shiftKey) return;
  const turn = target.closest("button");
  const { list, page } = turn?.dataset ?? {};
  if (list && page && turn?.ariaDisabled !== "true") {
    query.set(list, page);
    history.pushState(null, "", addressOf(query, ""));
    connect(() => rewind(list));
    return;
  }
  // The whole row or card opens its explanation, unless text was being selected.
  const opener = target.closest(".opens")?.querySelector("a");
  if (opener?.dataset.explain && (target === opener || getSelection()?.isCollapsed)) {
    event.preventDefault();
    opener.focus(); // the dialog gives focus back here when it closes
    explain(opener.dataset.explain);
  }
}

/** @param {KeyboardEvent} event */
function key(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || explanation.dialog.open) return;
  const active = /** @type {HTMLElement} */ (document.activeElement);
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (event.key === "/" && active !== nameField) {
    event.preventDefault();
    nameField.select();
  } else if (step && (active.matches(".open") || active === nameField)) {
    event.preventDefault();
    const openers = /** @type {HTMLElement[]} */ ([...document.querySelectorAll(active === nameField ? "#workloads .open" : "main .open")]);
    openers[openers.indexOf(active) + step]?.focus();
  }
}

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const theme = (document.documentElement.dataset.theme || system) === "dark" ? "light" : "dark";
  document.documentElement.dataset.theme = localStorage.theme = theme === system ? "" : theme;
}

document.documentElement.dataset.theme = localStorage.theme ?? "";
for (const field of [nameField, namespaceField, unhealthyField]) field.addEventListener("input", filter);
byId("theme").addEventListener("click", switchTheme);
byId("screen").addEventListener("click", click);
document.addEventListener("keydown", key);
document.addEventListener("visibilitychange", () => connect());
// The event comes late, and Forward may have opened the panel again by then.
explanation.dialog.addEventListener("close", () => explanation.dialog.open || explain(""));
addEventListener("popstate", followAddress);
// Another tab has opened the link of a new run on this port.
addEventListener("storage", ({ key }) => key === "root" && connect());
// Ages go on growing while nothing else changes.
setInterval(() => screen?.members.some((member) => member.staleSince || member.behindSince) && draw(), 5000);
followAddress();
