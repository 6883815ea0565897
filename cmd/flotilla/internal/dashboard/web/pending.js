// @ts-check
// What members have yet to do: the Jobs that they owe, and the copies that they are to remove.
/** @import {Page, Pending, Screen} from "./types.js" */
import { pathOf } from "./address.js";
import { h } from "./dom.js";
import { fullName, opener, section } from "./parts.js";

/** @param {Screen} screen */
export const owed = ({ owed }) => table("owed", "Owed Jobs", owed);

/** @param {Screen} screen */
export const removals = ({ removals }) => table("removals", "Removals", removals);

/** @param {string} list @param {string} title @param {Page<Pending>} page */
function table(list, title, page) {
  return page.matches > 0 && section(list, title, page,
    h("div.panel.scroller", {}, h("table", {},
      h("thead", {}, h("tr", {}, ["Object", "Kind", "Member", "State"].map((heading) => h("th", { scope: "col" }, heading)))),
      h("tbody", {}, page.items.map(row)))));
}

/** @param {Pending} pending @param {number} index tells apart two runs of one name */
function row(pending, index) {
  return h("tr.opens", { "data-key": `${pathOf(pending)} ${pending.member} ${index}` },
    h("th", { scope: "row" }, opener(pending, fullName(pending))),
    h("td", {}, pending.kind),
    h("td", {}, pending.member),
    h("td", {}, h("span.message", {}, pending.message)));
}
