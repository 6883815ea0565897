// @ts-check
// Locations, and the Placements that choose among them.
/** @import {Location, Placement, Screen} from "./types.js" */
import { h } from "./dom.js";
import { chips, opener, section, state } from "./parts.js";

/** @param {Screen} screen */
export function locations({ locations }) {
  return locations.length > 0 && section("locations", "Locations", null, h("ul.cards", {}, locations.map(card)));
}

/** @param {Location} location */
function card({ name, description, labels, members, available }) {
  const all = members?.length ?? 0;
  const about = description || Object.entries(labels ?? {}).map(([key, value]) => `${key}=${value}`).join(" ");
  return h("li.panel.location", { "data-key": name },
    h("div.title", {}, h("b", {}, name), state(!available ? "Failed" : available < all ? "Degraded" : "Healthy", `${available} of ${all} available`)),
    about && h("small.message", {}, about),
    h("div.chips", {}, chips(members ?? [])));
}

/** @param {Screen} screen */
export function placements({ placements }) {
  return placements.matches > 0 && section("placements", "Placements", placements,
    h("div.panel.scroller", {}, h("table", {},
      h("thead", {}, h("tr", {}, ["Placement", "Phase", "Location", "Member", "Namespaces"].map((title) => h("th", { scope: "col" }, title)))),
      h("tbody", {}, placements.items.map(row)))));
}

/** @param {Placement} placement */
function row({ name, health, phase, location, member, namespaces }) {
  return h("tr.opens", { "data-key": name },
    h("th", { scope: "row" }, opener({ group: "scheduling.kcp.io", kind: "Placement", name })),
    h("td", {}, state(health, phase)),
    h("td", {}, location ?? "–"),
    h("td", {}, member ?? "–"),
    h("td", {}, h("div.chips", {}, chips(namespaces ?? []))));
}
