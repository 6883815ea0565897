// @ts-check
// A card for each rollout: its stages in order, and each member's revision.
/** @import {Health, Rollout, Screen, Stage, StageMember} from "./types.js" */
import { pathOf } from "./address.js";
import { h } from "./dom.js";
import { bar, opener, section, state } from "./parts.js";

const mostMembers = 12;
/** Of a stage's members that are at work, have failed or were rolled back, this many show their message. */
const mostExplained = 3;

/** The look of each phase, and each state of a stage or a member. Those that need attention come first. @type {Record<string, Health>} */
const looks = {
  Failed: "Failed", RolledBack: "Degraded", Updating: "Progressing", Soaking: "Progressing", Progressing: "Progressing",
  WaitingForApproval: "Degraded", Paused: "Degraded", PassedOver: "Idle", Empty: "Idle", Waiting: "Unknown", Passed: "Healthy", Complete: "Healthy",
};
const byAttention = Object.keys(looks);

/** "WaitingForApproval" as "Waiting for approval", with its look. @param {string} name */
const named = (name) => state(looks[name] ?? "Unknown", name.replace(/(?<=.)[A-Z]/g, (letter) => ` ${letter.toLowerCase()}`));

/** @param {Screen} screen */
export function rollouts({ rollouts }) {
  return rollouts.matches > 0 && section("rollouts", "Rollouts", rollouts, h("ul.cards", {}, rollouts.items.map(card)));
}

/** @param {Rollout} rollout */
function card(rollout) {
  const { namespace, policy, revision, goodRevision } = rollout;
  const facts = [namespace, policy.kind, revision && `revision ${revision}`, goodRevision && goodRevision !== revision && `last good ${goodRevision}`];
  return h("li.panel.rollout.opens", { "data-key": pathOf(rollout) },
    h("div.title", {}, h("div.subject", {}, opener(rollout, policy.name), h("small", {}, facts.filter(Boolean).join(" · "))), named(rollout.phase)),
    rollout.message && h("p.message", {}, rollout.message),
    h("ol.stages", { "aria-label": "Stages" }, rollout.stages.map((each) => stage(each, each.name === rollout.stage))));
}

/** @param {Stage} stage @param {boolean} current */
function stage({ name, state, message, members }, current) {
  const urgentFirst = members.toSorted((a, b) => byAttention.indexOf(a.state) - byAttention.indexOf(b.state));
  const shown = new Set(urgentFirst.slice(0, mostMembers));
  const explained = new Set(urgentFirst.filter((m) => m.message && byAttention.indexOf(m.state) <= byAttention.indexOf("Soaking")).slice(0, mostExplained));
  const rest = urgentFirst.slice(mostMembers);
  const passed = members.filter((m) => m.state === "Passed").length;
  return h(`li.stage.${looks[state] ?? "Unknown"}.${current ? "current" : ""}`, { "data-key": name, title: message, "aria-current": current && "step" },
    h("div.title", {}, h("b", {}, name), named(state)),
    members.length > 0 && bar(passed, members.length, members.length <= mostMembers ? members.length : 1),
    h("ul", {},
      members.filter((m) => shown.has(m)).map((m) => member(m, explained.has(m))),
      rest.length > 0 && h("li", { title: rest.map((m) => `${m.name}: ${m.state}`).join("\n") }, `${rest.length} more`)));
}

/** @param {StageMember} member @param {boolean} explained */
function member({ name, revision, state, message }, explained) {
  return h(`li.${explained ? "explained" : ""}`, { "data-key": name, title: message },
    h("b", {}, name), h("small", {}, revision ? `revision ${revision}` : "no revision"), named(state),
    explained && h("small.message", {}, message));
}
