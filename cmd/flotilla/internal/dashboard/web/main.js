// @ts-check
// Keeps the page in step with the server and with the user.
/** @import {Screen} from "./types.js" */
import { h, update } from "./dom.js";
import * as explanation from "./explanation.js";
import { members, problems, summary } from "./overview.js";
import { locations, placements } from "./placements.js";
import { services } from "./services.js";
import { workloads } from "./workloads.js";

const byId = (/** @type {string} */ id) => /** @type {HTMLElement} */ (document.getElementById(id));
const nameField = /** @type {HTMLInputElement} */ (byId("name"));
const namespaceField = /** @type {HTMLSelectElement} */ (byId("namespace"));
const unhealthyField = /** @type {HTMLInputElement} */ (byId("unhealthy"));

/** The filters and page numbers. The address holds them too, so a reload keeps them. */
let query = new URLSearchParams(location.search);
/** @type {EventSource?} */
let events = null;
/** @type {Screen?} */
let screen = null;

function connect() {
  events?.close();
  // A browser allows a site six connections; hidden tabs must not use them up.
  if (document.hidden) return;
  history.replaceState(null, "", query.size ? `?${query}` : location.pathname);
  events = new EventSource(`events?${query}`);
  events.addEventListener("message", (event) => {
    screen = /** @type {Screen} */ (JSON.parse(event.data));
    notify(screen.hubError && `The hub cannot be reached, so this is what it last said. ${screen.hubError}`);
    draw();
    explanation.refresh();
  });
  events.addEventListener("elsewhere", explanation.refresh);
  events.addEventListener("error", () => notify("This page is no longer live. Run flotilla dashboard again, and open the new link."));
}

/** @param {string|undefined} trouble */
function notify(trouble) {
  byId("notice").hidden = !trouble;
  update(byId("notice"), [new Text(trouble)]);
  update(byId("link"), [new Text(trouble ? "Offline" : "Live")]);
  byId("link").className = `state ${trouble ? "Failed" : "Healthy"}`;
  byId("screen").classList.toggle("frozen", Boolean(trouble));
}

function draw() {
  const shown = screen;
  if (!shown) return;
  document.title = shown.totals.problems ? `(${shown.totals.problems}) flotilla` : "flotilla";
  update(namespaceField, ["", ...shown.namespaces].map((name) => h("option", { value: name, "data-key": name }, name || "All namespaces")));
  namespaceField.value = query.get("namespace") ?? "";
  const sections = [summary, problems, members, workloads, services, placements, locations];
  update(byId("screen"), sections.map((section) => section(shown)).filter((node) => node !== false));
}

function filter() {
  query = new URLSearchParams();
  if (nameField.value) query.set("name", nameField.value);
  if (namespaceField.value) query.set("namespace", namespaceField.value);
  if (unhealthyField.checked) query.set("unhealthy", "1");
  connect();
}

/** @param {MouseEvent} event */
function click({ target }) {
  if (!(target instanceof Element)) return;
  const turn = target.closest("button")?.dataset;
  if (turn?.list && turn.page) {
    query.set(turn.list, turn.page);
    connect();
    return;
  }
  // The whole row or card opens its explanation, unless text was being selected.
  const opener = target.closest(".opens")?.querySelector("button");
  if (opener?.dataset.explain && (target === opener || getSelection()?.isCollapsed)) {
    opener.focus(); // the dialog gives focus back here when it closes
    explanation.open(opener.dataset.explain);
  }
}

/** @param {KeyboardEvent} event */
function key(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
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
nameField.value = query.get("name") ?? "";
unhealthyField.checked = query.has("unhealthy");
for (const field of [nameField, namespaceField, unhealthyField]) field.addEventListener("input", filter);
byId("theme").addEventListener("click", switchTheme);
byId("screen").addEventListener("click", click);
document.addEventListener("keydown", key);
document.addEventListener("visibilitychange", connect);
// Ages go on growing while nothing else changes.
setInterval(() => screen?.members.some((member) => member.staleSince) && draw(), 5000);
connect();
