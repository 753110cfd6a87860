// The review page: what it shows, and what its buttons and keys do.

import { byId, counted, element } from "./dom.js";
import { Grids } from "./grid.js";
import { chosenRejection, resetSlider, showEffect, showFigures } from "./model.js";
import { ask } from "./server.js";

const NO_ACTION = "not an action";
const VIEWS = ["unknown", "check", "decided", "model"];
const LONG_LIST = 60;
const BUSY_POLL = 200; // milliseconds
const IDLE_POLL = 2000;

let status = { busy: "", error: "", revision: 0 };
let layout = null;
let ledger = { decisions: {}, changes: 0 };
let view = "unknown";
let similar = { examples: [], found: [] };
let actionFault = ""; // stays until the next action
let contactFault = ""; // stays until the server answers again
let wake = () => {};
const grids = new Grids(describe, showActions);

function describe(key) {
  const card = layout.cards[key];
  const decided = ledger.decisions[key];
  const known = { name: (card ?? decided)?.name, decision: decided?.label, hasPreview: Boolean(card || decided?.has_preview) };
  if (view === "decided") return { ...known, text: decided?.is_learned ? "In the model" : "Waits for an update" };
  if (!card.label) return { ...known, text: card.unknown ? `Unknown; nearest is ${card.answer}` : `Taken for ${card.answer}` };
  const text = `Labelled ${card.label}, ${card.is_suspect ? "but looks like" : "close to"} ${card.answer}`;
  return { ...known, text, isSuspect: card.is_suspect };
}

// Showing

const empty = (text) => element("p", { class: "empty" }, text);

const LISTS = {
  unknown() {
    const sections = layout.groups.map((keys, number) => grids.section(`Group ${number + 1}`, "", keys));
    if (!sections.length && layout.clips) {
      sections.push(empty(`None of the ${counted(layout.clips, "clip")} is unknown. To see more, raise the threshold's rate under Model.`));
    } else if (!sections.length) {
      sections.push(empty("There are no new clips in which something moves. Name other videos after soar review."));
    }
    if (layout.idle) sections.push(element("p", { class: "note" }, `Nothing moves in ${counted(layout.idle, "more clip")}.`));
    if (layout.unreadable.length) {
      const summary = element("summary", {}, `${counted(layout.unreadable.length, "video")} cannot be read`);
      const reasons = layout.unreadable.slice(0, 200).map((text) => element("p", { class: "note" }, text));
      sections.push(element("details", {}, summary, ...reasons));
    }
    return sections;
  },
  check() {
    const lists = [
      ["Labels in doubt", "Training videos that a model without them disagrees with, or barely agrees with. The worst come first.", layout.doubted],
      ["Answers in doubt", "Clips that were named, but are closest to being unknown.", layout.unsure],
    ].filter(([, , keys]) => keys.length);
    return lists.length ? lists.map((list) => grids.section(...list)) : [empty("Nothing is in doubt.")];
  },
  decided() {
    const byLabel = Map.groupBy(Object.keys(ledger.decisions), (key) => ledger.decisions[key].label);
    const sections = [...byLabel].map(([label, keys]) => grids.section(label, "", keys));
    return sections.length ? sections : [empty("No decisions yet. Select some clips, and give them a class.")];
  },
  similar() {
    const found = similar.found.length
      ? grids.section("More like this", "The most similar come first, whether the model knows them or not.", similar.found, LONG_LIST)
      : empty("There are no other clips.");
    return [grids.section("Your choice", "", similar.examples), found];
  },
  model: () => [],
};

function open(name) {
  view = name;
  if (name !== "similar") grids.selected.clear();
  for (const tab of document.querySelectorAll("nav button")) tab.setAttribute("aria-current", tab.dataset.view === name);
  byId("model").hidden = name !== "model" || !layout;
  byId("lists").replaceChildren(...(layout ? LISTS[name]() : []));
  document.querySelector("main").scrollTop = 0;
  showActions();
}

function showActions() {
  const keys = [...grids.selected];
  const cards = keys.map((key) => layout.cards[key]);
  byId("actions").hidden = !keys.length;
  byId("saved").hidden = keys.length > 0;
  byId("keys").hidden = keys.length > 0 || view === "model";
  byId("selected").textContent = `${keys.length.toLocaleString("en")} selected`;
  byId("confirm").hidden = view === "decided" || cards.some((card) => card.unknown);
  byId("similar").hidden = view === "decided" || cards.every((card) => card.label);
  byId("withdraw").hidden = !keys.some((key) => key in ledger.decisions);
}

function showState() {
  const fault = contactFault || actionFault || status.error;
  const busy = contactFault ? "" : status.busy;
  byId("busy").hidden = !busy;
  byId("busy").lastElementChild.textContent = busy;
  byId("error").hidden = !fault;
  byId("error").firstElementChild.textContent = fault;
  byId("retry").hidden = !(fault === status.error && !layout);
  if (!layout) return;

  const changes = ledger.changes + (chosenRejection(layout) !== layout.rejection);
  byId("changes").textContent = changes ? `${counted(changes, "change")} not yet in the model` : "The model is up to date";
  byId("update").disabled = Boolean(status.busy) || !changes;
  byId("undo").disabled = Boolean(status.busy) || !status.can_undo;
  const isOpen = (key) => !(key in ledger.decisions);
  const counts = {
    unknown: layout.groups.flat().filter(isOpen).length,
    check: [...layout.doubted, ...layout.unsure].filter(isOpen).length,
    decided: Object.keys(ledger.decisions).length,
  };
  for (const [name, count] of Object.entries(counts)) {
    document.querySelector(`[data-view=${name}] .count`).textContent = count.toLocaleString("en");
  }
}

function takeLedger(fresh) {
  ledger = fresh;
  const names = new Set([...Object.keys(layout.figures.classes), ...Object.values(ledger.decisions).map((each) => each.label)]);
  byId("classes").replaceChildren(...[...names].sort().map((value) => element("option", { value })));
}

// Acting

function attempt(action) {
  return async () => {
    actionFault = "";
    try {
      await action();
    } catch (error) {
      actionFault = error.message;
    }
    showState();
  };
}

async function decide(labelOf) {
  const keys = [...grids.selected];
  takeLedger(await ask("decisions", { labels: Object.fromEntries(keys.map((key) => [key, labelOf(key)])) }));
  const labels = new Set(keys.map((key) => ledger.decisions[key]?.label ?? "undecided"));
  byId("saved").textContent = `Saved ${counted(keys.length, "clip")} as ${[...labels].join(", ")}.`;
  byId("class").value = "";
  if (view === "decided") open(view);
  grids.clear();
  grids.focus();
}

async function beginJob(route, body) {
  status = { ...(await ask(route, body)), revision: status.revision };
  byId("saved").textContent = "";
  open(route === "reload" ? view : "model");
  wake();
}

const ACTIONS = {
  assign: () => (byId("class").value.trim() ? decide(() => byId("class").value) : byId("class").focus()),
  confirm: () => decide((key) => layout.cards[key].label || layout.cards[key].answer),
  "no-action": () => decide(() => NO_ACTION),
  withdraw: () => decide(() => null),
  clear() {
    grids.clear();
    grids.focus();
  },
  async similar() {
    const examples = [...grids.selected];
    similar = { examples, found: await ask("similar", { keys: examples }) };
    open("similar");
    grids.focus();
  },
  update: () => beginJob("update", { rejection: chosenRejection(layout) }),
  undo: () => beginJob("undo", {}),
  retry: () => beginJob("reload", {}),
};
const SHORTCUTS = { c: "confirm", n: "no-action", m: "similar", w: "withdraw", Escape: "clear" };

// Tells whether the key was one of the page's.
function press(event) {
  if (event.target === byId("class")) {
    if (event.key === "Enter" && !event.isComposing) byId("assign").click();
    if (event.key === "Escape") grids.focus();
    return false;
  }
  if (VIEWS[event.key - 1]) {
    open(VIEWS[event.key - 1]);
  } else if (event.key === "l" && grids.selected.size) {
    byId("class").focus();
  } else if (byId(SHORTCUTS[event.key])?.checkVisibility()) {
    byId(SHORTCUTS[event.key]).click();
  } else {
    return view !== "model" && grids.press(event);
  }
  return true;
}

async function refresh() {
  const fresh = await ask("status");
  // After a restart, the server counts its revisions from the start again.
  if (fresh.revision && (fresh.revision !== status.revision || contactFault)) {
    const [freshLayout, freshLedger] = await Promise.all([ask("layout"), ask("decisions")]);
    layout = freshLayout;
    takeLedger(freshLedger);
    showFigures(layout.figures, fresh.before);
    resetSlider(layout);
    open(view === "similar" ? "unknown" : view);
  }
  status = fresh;
}

async function follow() {
  for (;;) {
    try {
      await refresh();
      contactFault = "";
    } catch (error) {
      contactFault = error.message;
    }
    showState();
    await new Promise((resolve) => {
      wake = resolve;
      setTimeout(resolve, status.busy ? BUSY_POLL : IDLE_POLL);
    });
  }
}

for (const [id, action] of Object.entries(ACTIONS)) byId(id).addEventListener("click", attempt(action));
for (const tab of document.querySelectorAll("nav button")) tab.addEventListener("click", () => open(tab.dataset.view));
byId("rejection").addEventListener("input", () => {
  showEffect(layout);
  showState();
});
document.addEventListener("keydown", (event) => {
  if (!(event.ctrlKey || event.metaKey || event.altKey) && press(event)) event.preventDefault();
});
open(view);
follow();
