// @ts-check
// The grid of workloads by members.
/** @import {Copy, Screen, Workload} from "./types.js" */
import { pathOf } from "./address.js";
import { h } from "./dom.js";
import { empty, mark, opener, replicaBar, section, state } from "./parts.js";

/** Up to this many members each keep a column, even an empty one. */
const roomFor = 8;

/** @param {Screen} screen */
export function workloads({ workloads, members, totals }) {
  if (!workloads.matches) {
    return section("workloads", "Workloads", null,
      empty(totals.workloads ? "No workload matches the filters." : "No workload is propagated yet. A policy or a Placement sends one to members."));
  }
  const used = new Set(workloads.items.flatMap((w) => (w.copies ?? []).map((copy) => copy.member)));
  const columns = members.filter((m) => members.length <= roomFor || used.has(m.name));
  const names = columns.map((m) => m.name);
  return section("workloads", "Workloads", workloads,
    h("div.panel.scroller", { tabindex: 0, role: "group", "aria-label": "Workloads by member" },
      h(`table.grid.${columns.length > roomFor ? "compact" : ""}`, { style: `--columns: ${columns.length + 1}` },
        h("thead", {}, h("tr", {},
          h("th", { scope: "col" }, "Workload"),
          h("th", { scope: "col" }, "Ready"),
          columns.map((m) => h("th", { scope: "col", title: m.name }, m.health !== "Healthy" && mark(m.health), m.name, m.paused && h("small", {}, "paused"))))),
        h("tbody", {}, workloads.items.map((w) => row(w, names))))));
}

/** @param {Workload} workload @param {string[]} columns */
function row(workload, columns) {
  const copies = new Map((workload.copies ?? []).map((copy) => [copy.member, copy]));
  const { replicas, boundBy } = workload;
  return h("tr.opens", { "data-key": pathOf(workload) },
    h("th", { scope: "row" }, h("div.subject", {},
      opener(workload),
      h("small", {}, [workload.namespace, workload.kind].filter(Boolean).join(" · "),
        boundBy && h("span.wide", {}, ` · ${boundBy.kind === "Placement" ? "placement" : "policy"} ${boundBy.name}`)))),
    h("td.total", {}, mark(workload.health), replicas ? `${replicas.ready}/${replicas.desired}` : workload.health),
    columns.map((member) => cell(member, copies.get(member))));
}

/** @param {string} member @param {Copy|undefined} copy */
function cell(member, copy) {
  if (!copy) return h("td.absent", { "data-member": member });
  const remark = copy.stale ? "stale" : copy.owesRun ? "owed" : copy.leaving ? "leaving" : copy.frozen ? "frozen" : copy.outdated ? "behind" : "";
  return h(`td.${copy.health}.${remark}`, { "data-member": member, title: [`${member}: ${copy.health} ${remark}`, copy.revision && `revision ${copy.revision}`, copy.behind, ...(copy.images ?? [])].filter(Boolean).join("\n") },
    copy.replicas ? replicaBar(copy.replicas) : state(copy.health),
    remark && h("small", {}, remark, copy.stale && copy.outdated && ", behind"));
}
