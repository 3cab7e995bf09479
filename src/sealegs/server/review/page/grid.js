// A grid of any length that draws only what is in sight. Its images keep their places until it is given others.

import { attempt } from "./actions.js";
import { el, fill, nameOf, percent } from "./dom.js";
import { picture } from "./pictures.js";
import { call } from "./server.js";

const LEAST_WIDTH = 128;
const CAPTION_HEIGHT = 40;
const LINES_AHEAD = 3;

// A frame's time comes first, since a long name is cut short.
const shortName = (path) => path.split("/").pop().replace(/^(.*)#t=(\d+\.\d+)$/, (_, clip, time) => `${Number(time)} s · ${clip}`);

export class Grid {
  rows = [];
  selected = new Set();
  // These rows have left the view, as by a correction, so a range or Select all passes over them.
  gone = new Set();
  cursor = 0;
  #anchor = 0;
  #tiles = new Map();
  #stale = new Set();
  #isFetching = false;
  #sheet = el(".sheet");
  root = el(".grid", { tabIndex: 0, role: "listbox", ariaLabel: "Images", ariaMultiSelectable: "true" }, this.#sheet);

  constructor(onSelect, onOpen) {
    Object.assign(this, { onSelect, onOpen });
    this.root.onscroll = () => this.#draw();
    new ResizeObserver(() => this.#draw()).observe(this.root);
  }

  show(rows) {
    Object.assign(this, { rows, gone: new Set(), cursor: 0 });
    this.#anchor = this.root.scrollTop = 0;
    this.#tiles.clear();
    this.#sheet.replaceChildren();
    this.select([]);
  }

  refreshCards() {
    for (const place of this.#tiles.keys()) this.#stale.add(place);
    this.#fetchCards();
  }

  select(rows) {
    this.selected = new Set(rows);
    this.#draw();
    this.onSelect();
  }

  selectAll() {
    this.select(this.rows.filter((row) => !this.gone.has(row)));
  }

  setGone(rows) {
    this.gone = new Set(rows);
    this.#draw();
  }

  moveTo(place, extend) {
    this.cursor = Math.max(0, Math.min(place, this.rows.length - 1));
    const top = Math.floor(this.cursor / this.columns) * this.height;
    this.root.scrollTop = Math.min(top, Math.max(this.root.scrollTop, top + this.height - this.root.clientHeight));
    if (!extend) this.#anchor = this.cursor;
    this.select(extend ? this.#range() : this.selected);
  }

  toggle(place) {
    const row = this.rows[(this.cursor = this.#anchor = place)];
    if (row !== undefined && !this.selected.delete(row)) this.selected.add(row);
    this.select(this.selected);
  }

  onKey(event) {
    const page = this.columns * Math.max(1, Math.floor(this.root.clientHeight / this.height));
    const steps = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -this.columns, ArrowDown: this.columns };
    const step = { ...steps, PageUp: -page, PageDown: page, Home: -Infinity, End: Infinity }[event.key];
    if (step) this.moveTo(this.cursor + step, event.shiftKey);
    else if (event.key === " ") this.toggle(this.cursor);
    else if (event.key === "Enter" && this.rows.length) this.onOpen(this.cursor);
    else if (event.key === "Escape") this.select([]);
    else if (event.key === "a" && (event.ctrlKey || event.metaKey)) this.selectAll();
    else return false;
    this.root.focus();
    return true;
  }

  #range() {
    const rows = this.rows.slice(Math.min(this.#anchor, this.cursor), Math.max(this.#anchor, this.cursor) + 1);
    return rows.filter((row) => !this.gone.has(row));
  }

  #draw() {
    if (!this.#sheet.clientWidth) return;
    this.columns = Math.max(1, Math.floor(this.#sheet.clientWidth / LEAST_WIDTH));
    const width = this.#sheet.clientWidth / this.columns;
    this.height = width + CAPTION_HEIGHT;
    this.#sheet.style.height = `${Math.ceil(this.rows.length / this.columns) * this.height}px`;
    const { scrollTop, clientHeight } = this.root;
    const first = Math.max(0, Math.floor(scrollTop / this.height) - 1) * this.columns;
    const end = Math.min(this.rows.length, (Math.ceil((scrollTop + clientHeight) / this.height) + LINES_AHEAD) * this.columns);
    for (const [place, tile] of this.#tiles) {
      if (place >= first && place < end) continue;
      tile.remove();
      this.#tiles.delete(place);
    }
    for (let place = first; place < end; place++) {
      const tile = this.#tiles.get(place) ?? this.#newTile(place);
      const [left, top] = [(place % this.columns) * width, Math.floor(place / this.columns) * this.height];
      Object.assign(tile.style, { left: `${left}px`, top: `${top}px`, width: `${width}px`, height: `${this.height}px` });
      tile.ariaSelected = String(this.selected.has(this.rows[place]));
      tile.classList.toggle("left", this.gone.has(this.rows[place]));
      tile.classList.toggle("cursor", place === this.cursor);
    }
    this.#fetchCards();
  }

  #newTile(place) {
    const enlarge = el("button.enlarge", { tabIndex: -1, ariaLabel: "Enlarge", title: "Enlarge" }, "+");
    const tile = el(".tile", { role: "option" }, picture(this.rows[place]), el(".caption"), enlarge);
    tile.dataset.row = this.rows[place];
    tile.onclick = (event) => {
      this.cursor = place;
      if (event.target === enlarge) this.onOpen(place);
      else if (event.shiftKey) this.select([...this.selected, ...this.#range()]);
      else this.toggle(place);
    };
    tile.ondblclick = () => this.onOpen(place);
    this.#sheet.append(tile);
    this.#tiles.set(place, tile);
    this.#stale.add(place);
    return tile;
  }

  async #fetchCards() {
    if (this.#isFetching) return;
    const tiles = [...this.#stale].map((place) => this.#tiles.get(place)).filter(Boolean);
    this.#stale.clear();
    if (!tiles.length) return;
    this.#isFetching = true;
    await attempt(async () => {
      const cards = await call("cards", { rows: tiles.map((tile) => Number(tile.dataset.row)) });
      cards.forEach((card, n) => this.#describe(tiles[n], card));
    }, "Cannot show the labels");
    this.#isFetching = false;
    this.#fetchCards();
  }

  #describe(tile, card) {
    const sureness = { taught: el("b.taught", "✓ yours"), labelled: percent(card.confidence), unsure: percent(card.confidence) };
    tile.title = card.error ? `${card.path}: ${card.error}` : card.path;
    fill(
      tile.querySelector(".caption"),
      el("div", el("bdi.label", nameOf(card)), el("span.quiet", sureness[card.status])),
      el(".quiet", el("bdi", card.was && this.showsEarlierLabel ? `was ${card.was}` : shortName(card.path))),
    );
  }
}
