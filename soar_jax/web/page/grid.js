// Lists of clips: their cards, and selecting among them by mouse and keyboard.

import { button, byId, counted, element } from "./dom.js";

const FIRST_SHOWN = 12;
const SHOWN_NEXT = 60;
const ARROWS = ["ArrowLeft", "ArrowRight", "ArrowUp", "ArrowDown"];
const wantsStillness = matchMedia("(prefers-reduced-motion: reduce)");

export class Grids {
  selected = new Set();
  #describe;
  #changed;
  #keysOf = new WeakMap(); // by grid, with those that have no card yet
  #anchor = null; // where a range starts

  // `describe` gives a key's name, text, label and so on. `changed` is called when the selection has changed.
  constructor(describe, changed) {
    this.#describe = describe;
    this.#changed = changed;
  }

  // Makes a headed list. Cards are made only on demand, so its length does not matter.
  section(title, note, keys, firstShown = FIRST_SHOWN) {
    const grid = element("div", { class: "grid", role: "listbox", "aria-multiselectable": true, "aria-label": title });
    this.#keysOf.set(grid, keys);
    const show = (count) => {
      const cards = keys.slice(grid.children.length, grid.children.length + count).map((key) => this.#card(key));
      grid.append(...cards);
      const left = keys.length - grid.children.length;
      more.textContent = `Show ${Math.min(left, SHOWN_NEXT)} more of ${left.toLocaleString("en")}`;
      more.hidden = !left;
      return cards;
    };
    const more = button("", () => show(SHOWN_NEXT)[0].focus());
    show(firstShown)[0].tabIndex = 0;
    const heading = element(
      "div",
      { class: "heading" },
      element("h2", {}, title),
      element("span", { class: "note" }, counted(keys.length, "clip")),
      button("Select all", () => this.#toggle(keys)),
    );
    return element("section", {}, heading, note ? element("p", { class: "note" }, note) : "", grid, more);
  }

  clear() {
    this.selected.clear();
    this.paint();
  }

  // Brings the cards up to date with the selection and the decisions.
  paint() {
    for (const card of this.#cards()) this.#paintCard(card);
    this.#changed();
  }

  // Puts the focus back on the card that had it last, or on the first.
  focus() {
    const cards = this.#cards();
    (cards.find((card) => card.dataset.key === this.#anchor) ?? cards[0])?.focus({ preventScroll: true });
  }

  // Handles a key, and tells whether it was one of the grid's.
  press(event) {
    const card = event.target.closest(".card");
    if (ARROWS.includes(event.key)) {
      const next = card ? this.#neighbour(card, event.key) : this.#cards()[0];
      next?.focus();
      if (card && next && event.shiftKey) this.#select([card.dataset.key, next.dataset.key]);
    } else if (card && (event.key === " " || event.key === "Enter")) {
      this.#pick(card, event.shiftKey);
    } else if (card && event.key === "a") {
      this.#anchor = card.dataset.key;
      this.#toggle(this.#keysOf.get(card.parentNode));
    } else {
      return false;
    }
    return true;
  }

  #cards() {
    return [...byId("lists").querySelectorAll(".card")];
  }

  #card(key) {
    const { name, text, isSuspect, hasPreview } = this.#describe(key);
    const card = element(
      "div",
      { class: "card", role: "option", tabindex: -1, title: name, "data-key": key },
      hasPreview ? preview(key) : blank("Not in this review"),
      element("p", { class: isSuspect ? "answer suspect" : "answer" }, text),
      element("p", { class: "note" }, name),
      element("p", { class: "badge" }),
    );
    card.addEventListener("click", (event) => this.#pick(card, event.shiftKey));
    this.#paintCard(card);
    return card;
  }

  #paintCard(card) {
    const badge = card.querySelector(".badge");
    badge.textContent = this.#describe(card.dataset.key).decision ?? "";
    badge.hidden = !badge.textContent;
    card.setAttribute("aria-selected", this.selected.has(card.dataset.key));
  }

  #pick(card, asRange) {
    const keys = this.#keysOf.get(card.parentNode);
    const ends = [keys.indexOf(this.#anchor), keys.indexOf(card.dataset.key)];
    this.#anchor = card.dataset.key;
    if (asRange && ends[0] >= 0) this.#select(keys.slice(Math.min(...ends), Math.max(...ends) + 1));
    else this.#toggle([card.dataset.key]);
  }

  #select(keys) {
    for (const key of keys) this.selected.add(key);
    this.paint();
  }

  #toggle(keys) {
    if (!keys.every((key) => this.selected.has(key))) return this.#select(keys);
    for (const key of keys) this.selected.delete(key);
    this.paint();
  }

  #neighbour(card, arrow) {
    const cards = this.#cards();
    const place = cards.indexOf(card);
    const ahead = arrow === "ArrowRight" || arrow === "ArrowDown" ? cards.slice(place + 1) : cards.slice(0, place).reverse();
    if (arrow === "ArrowLeft" || arrow === "ArrowRight") return ahead[0];
    const nextRow = ahead.find((other) => other.offsetTop !== card.offsetTop)?.offsetTop;
    const distance = (other) => Math.abs(other.offsetLeft - card.offsetLeft);
    return ahead.filter((other) => other.offsetTop === nextRow).sort((a, b) => distance(a) - distance(b))[0];
  }
}

function preview(key) {
  const image = element("img", { loading: "lazy", alt: "", draggable: false, fetchpriority: "low" });
  image.src = `/review/preview/${key}?moving=${!wantsStillness.matches}`;
  image.addEventListener("error", () => image.replaceWith(blank("No preview")));
  return image;
}

function blank(text) {
  return element("div", { class: "blank" }, text);
}
