// @ts-check
// The top of the page: the answer, then what is wrong, then the members.
/** @import {Capacity, Member, Screen} from "./types.js" */
import { h } from "./dom.js";
import { bar, chips, count, empty, number, opener, problemRow, section, state } from "./parts.js";

/** @param {Screen} screen */
export function summary({ totals, members }) {
  const unsettled = totals.workloads - totals.healthyWorkloads;
  let headline = "Everything is running";
  if (totals.problems) headline = `${count(totals.problems, "problem")} ${totals.problems === 1 ? "needs" : "need"} attention`;
  else if (unsettled) headline = `${count(unsettled, "workload")} ${unsettled === 1 ? "is" : "are"} not ready yet`;
  else if (!totals.workloads) headline = "Nothing is running yet";

  const tally = (/** @type {string} */ label, /** @type {number} */ good, /** @type {number} */ all) =>
    h("div", {}, h("dt", {}, label), h("dd", {}, h(`b.${good < all ? "short" : ""}`, {}, number(good)), ` / ${number(all)}`));
  return h("div.summary", {},
    h("p", {}, headline),
    h("dl", {},
      tally("Members ready", members.filter((m) => m.health === "Healthy").length, members.length),
      tally("Workloads healthy", totals.healthyWorkloads, totals.workloads),
      tally("Replicas ready", totals.replicas.ready, totals.replicas.desired)));
}

/** @param {Screen} screen */
export function problems({ problems }) {
  return problems.matches > 0 && section("problems", "Problems", problems, h("ul.panel", {}, problems.items.map((p) => problemRow(p, true))));
}

/** @param {Screen} screen */
export function members({ members }) {
  const cards = h(`ul.cards.${members.length > 12 ? "compact" : ""}`, {}, members.map(card));
  return section("members", "Members", null,
    members.length ? cards : empty("No member has joined. Add one with ", h("code", {}, "flotilla join"), "."));
}

/** @param {Member} member */
function card(member) {
  const ready = member.health === "Healthy";
  const labels = Object.entries(member.labels ?? {}).filter(([key]) => !key.startsWith("flotilla.sh/")).map(([key, value]) => `${key}=${value}`);
  return h(`li.panel.member.opens.${member.health}.${member.staleSince ? "stale" : ""}`, { "data-key": member.name },
    h("div.title", {},
      opener({ group: "core.kubeadmiral.io", kind: "FederatedCluster", name: member.name }),
      ready && (member.paused || member.drained) ? state("Degraded", member.paused ? "Paused" : "Drained") : state(member.health, ready ? "Ready" : member.health === "Progressing" ? "Joining" : "Not ready")),
    h("small.facts", {}, [member.version, member.connection, count(member.nodes, "node")].filter(Boolean).join(" · ")),
    gauge("CPU", member.milliCPU, 1000, "cores"),
    gauge("Memory", member.memoryBytes, 2 ** 30, "GiB"),
    member.staleSince && h("small.age", {}, `Stale for ${age(member.staleSince)}`),
    member.behindSince && member.behindSince !== member.staleSince && h("small.age", {}, `Behind for ${age(member.behindSince)}`),
    member.message && h("small.message", { title: member.message }, member.message),
    h("div.chips", {}, chips(member.taints ?? [], "taint", 2), chips(labels, "", 4)));
}

/** @param {string} label @param {Capacity} capacity @param {number} scale @param {string} unit */
function gauge(label, { total, free }, scale, unit) {
  const text = total ? `${number(free / scale)} of ${number(total / scale)} ${unit} free` : "unknown";
  return h(`div.gauge.${free < total / 10 ? "tight" : ""}`, { title: `${label}: ${text}` },
    h("span", {}, label), h("span.figure", {}, text), bar(total - free, total));
}

/** @param {string} since */
function age(since) {
  const seconds = Math.max(0, Math.floor((Date.now() - Date.parse(since)) / 1000));
  if (seconds < 120) return `${seconds}s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)}m`;
  return seconds < 172800 ? `${Math.floor(seconds / 3600)}h` : `${Math.floor(seconds / 86400)}d`;
}
