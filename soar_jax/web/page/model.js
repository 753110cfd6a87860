// The model's panel: its figures before and after, and the slider.

import { byId, counted, element, percent } from "./dom.js";

export function showFigures(now, before) {
  const models = before ? [before, now] : [now];
  const row = (title, cell) =>
    element("tr", {}, element("th", { scope: "row" }, title), ...models.map((each) => element("td", {}, cell(each))));
  const headings = (before ? ["Before", "Now"] : ["Now"]).map((text) => element("th", { scope: "col" }, text));
  const classes = [...new Set(models.flatMap((each) => Object.keys(each.classes)))].sort();
  const recall = (name) => (each) =>
    Object.hasOwn(each.classes, name) ? `${percent(each.classes[name][1])} of ${each.classes[name][0]}` : "–";
  byId("figures").replaceChildren(
    element("tr", {}, element("td"), ...headings),
    row("Training videos", (each) => each.videos.toLocaleString("en")),
    row("Named rightly", (each) => percent(each.accuracy)),
    row("Called unknown", (each) => percent(each.rejected)),
    element("tr", {}, element("th", { scope: "row", colspan: 3 }, element("strong", {}, "Named rightly, by class"))),
    ...classes.map((name) => row(name, recall(name))),
  );
}

export function resetSlider(layout) {
  const slider = byId("rejection");
  slider.max = layout.effects.length - 1;
  slider.value = layout.effects.findIndex(([rejection]) => rejection === layout.rejection);
  showEffect(layout);
}

export function chosenRejection(layout) {
  return layout.effects[byId("rejection").value][0];
}

export function showEffect(layout) {
  const [rejection, known, clips] = layout.effects[byId("rejection").value];
  byId("rate").textContent = percent(rejection);
  byId("rejection").setAttribute("aria-valuetext", percent(rejection));
  showShare("known", known, layout.figures.videos, "training video", "would wrongly be unknown");
  showShare("clips", clips, layout.clips, "clip", "under review would be unknown");
}

function showShare(id, part, whole, noun, ending) {
  byId(`${id}-effect`).textContent = `${part.toLocaleString("en")} of ${counted(whole, noun)} ${ending}`;
  byId(`${id}-meter`).value = whole ? part / whole : 0;
}
