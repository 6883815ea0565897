// @ts-check
// The panel that says why: the answer, the evidence, and the next step.
/** @import {Explanation, Ref, Verdict} from "./types.js" */
import { h, update } from "./dom.js";
import { fullName, kindName, problemRow, replicaBar, state } from "./parts.js";

const dialog = /** @type {HTMLDialogElement} */ (document.getElementById("explanation"));
const body = /** @type {HTMLElement} */ (document.getElementById("explanation-body"));
document.getElementById("close")?.addEventListener("click", () => dialog.close());

/** An explanation may ask members about pods, so it is renewed no faster than this. */
const pause = 1000;

/** What is on show. @type {{query: string, busy: boolean, outdated: boolean}?} */
let current = null;

/** @param {string} query */
export function open(query) {
  current = { query, busy: false, outdated: false };
  update(body, [...heading(query), h("p.answer", {}, "Asking the hub…")]);
  dialog.showModal();
  refresh();
}

export async function refresh() {
  const shown = current;
  if (!shown) return;
  shown.outdated = true;
  if (shown.busy) return;
  shown.busy = true;
  while (shown.outdated && shown === current && dialog.open) {
    shown.outdated = false;
    const nodes = await load(shown.query);
    if (shown === current) update(body, nodes);
    await new Promise((resolve) => setTimeout(resolve, pause));
  }
  shown.busy = false;
}

/** @param {string} query @returns {Promise<Node[]>} */
async function load(query) {
  try {
    const response = await fetch(`explanation?${query}`);
    if (!response.ok) throw new Error(await response.text());
    return [...heading(query), ...explain(await response.json())];
  } catch (error) {
    return [...heading(query), h("p.answer", {}, `No explanation: ${error instanceof Error ? error.message : error}`)];
  }
}

/** @param {string} query */
function heading(query) {
  const ref = /** @type {Ref} */ (Object.fromEntries(new URLSearchParams(query)));
  return [h("small", {}, kindName(ref)), h("h2", { id: "explanation-title" }, fullName(ref))];
}

/** @param {Explanation} explanation */
function explain({ health, summary, members, problems, notes, next }) {
  const part = (/** @type {string} */ title, /** @type {Node[]} */ ...content) => h("section", { "data-key": title }, h("h3", {}, title), content);
  return [
    state(health),
    h("p.answer", {}, summary),
    ...(problems?.length ? [part("Problems", h("ul.panel", {}, problems.map((p) => problemRow(p, false))))] : []),
    ...(members?.length ? [part("Members", h("div.panel", {}, h("table", {}, h("tbody", {}, members.map(verdict)))))] : []),
    ...(notes ?? []).map((note) => part(note.title, h("ul.notes", {}, (note.lines ?? []).map((line) => h("li", {}, line))))),
    ...(next?.length ? [part("Next", ...next.flatMap((step) => [h("p", {}, step.why), h("pre", {}, step.command)]))] : []),
  ];
}

/** @param {Verdict} verdict */
function verdict({ member, chosen, replicas, stale, why }) {
  const look = stale ? "stale" : replicas && replicas.ready < replicas.desired ? "Progressing" : "Healthy";
  return h(`tr.${chosen ? "" : "skipped"}`, { "data-key": member },
    h("th", { scope: "row" }, member),
    h(`td.${look}`, {}, replicas ? replicaBar(replicas) : chosen ? "chosen" : "–", stale && h("small", {}, "stale")),
    h("td.message", {}, why));
}
