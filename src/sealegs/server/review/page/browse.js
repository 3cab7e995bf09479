// Browse: the images of one class or kind, to select and relabel.

import { answer, attempt, say } from "./actions.js";
import { enlarge } from "./details.js";
import { button, count, el, fill, key, notice, number } from "./dom.js";
import { Grid } from "./grid.js";
import { matching, pick, typedBy } from "./picker.js";
import { call, labels, server } from "./server.js";

const VIEWS = {
  all: ["All images", "There are no images."],
  moved: ["Just changed", "Your latest answers changed no other label."],
  changed: ["Changed", "Every label is the one that the class names alone give."],
  taught: ["Taught", "You have given no answers yet."],
  none: ["Set aside", "Every image seems to show one of the classes."],
  unsure: ["Unsure", "No label is under the least confidence."],
  failed: ["Failed", "Every file could be read."],
};
const CLASSES_WITH_NO_FILTER = 15;

const grid = new Grid(drawToolbar, (place) => {
  grid.moveTo(place);
  enlarge(grid.rows[place], (by) => (grid.moveTo(grid.cursor + by), grid.rows[grid.cursor]));
});
const filter = el("input", { type: "search", placeholder: "Find a class", ariaLabel: "Find a class", oninput: drawLists });
const [kinds, classes, toolbar, empty] = [el(".list"), el(".list.classes"), el(".toolbar"), el(".empty")];
const root = el(".browse", el("aside", kinds, el("h3", "Classes"), filter, classes), el("section", toolbar, grid.root, empty));
let wanted = { view: "all", label: null };
let loadedAt, drawnAt;

const moment = () => `${server.status.round} ${server.status.answers}`;

function open(view = wanted.view, label = null) {
  const own = (wanted = { view, label });
  drawLists();
  return attempt(async () => {
    const [at, rows] = [moment(), await call("rows", own)];
    if (own !== wanted) return;
    loadedAt = at;
    grid.showsEarlierLabel = ["moved", "changed"].includes(view);
    grid.show(rows);
    grid.root.focus();
    fill(empty, !rows.length && notice("Nothing here", label ? "No image has this label. Find some under All images, and relabel them." : VIEWS[view][1]));
  }, "Cannot show the images");
}

const reopen = () => open(wanted.view, wanted.label);

function drawLists() {
  const { views, images_of: images } = server.status;
  const entry = (name, size, view, label = null) => {
    const own = button(".entry", () => open(view, label), el("bdi", { title: name }, name), el("span.quiet", number(size ?? 0)));
    own.ariaCurrent = String(wanted.view === view && wanted.label === label);
    return own;
  };
  const shown = Object.keys(VIEWS).filter((view) => view !== "unsure" || views.unsure);
  fill(kinds, shown.map((view) => entry(VIEWS[view][0], views[view], view)));
  const sizeOf = (label) => (Object.hasOwn(images, label) ? images[label] : 0);
  fill(classes, matching(labels(), filter.value).map((label) => entry(label, sizeOf(label), "all", label)));
  filter.hidden = labels().length <= CLASSES_WITH_NO_FILTER;
}

function drawToolbar() {
  const { size } = grid.selected;
  const order = wanted.view === "taught" ? ", latest first" : wanted.view === "failed" ? "" : ", least sure first";
  const canRelabel = grid.rows.length > 0 && wanted.view !== "failed";
  fill(
    toolbar,
    el(".heading", el("h2", el("bdi", wanted.label ?? VIEWS[wanted.view][0])), el("span.quiet", size ? `${number(size)} selected` : count(grid.rows.length, "image") + order)),
    !size && loadedAt !== moment() && button(".chip", reopen, "Sort again ", key(".")),
    canRelabel && size > 0 && [
      button(".primary", () => search(""), "Relabel ", key("/")),
      wanted.label && button("", () => relabel(wanted.label), "Confirm ", key("1")),
      button("", () => relabel(null), "None of these ", key("0")),
      button("", () => grid.select([]), "Clear"),
    ],
    canRelabel && size < grid.rows.length && button("", () => grid.selectAll(), "Select all"),
  );
}

function search(typed) {
  if (!grid.selected.size) say("Select some images first, by a click or with Space.");
  else pick(`Relabel ${count(grid.selected.size, "image")} as`, typed, relabel);
}

async function relabel(label) {
  if (!grid.selected.size) return search("");
  const [rows, { gone }] = [[...grid.selected], grid];
  // The next key may come before the reply does.
  if (isOfOneLabel() && label !== wanted.label) grid.setGone([...gone, ...rows]);
  grid.select([]);
  grid.root.focus();
  if (await answer(rows, label)) return refresh();
  grid.setGone(gone);
  grid.select(rows);
}

const isOfOneLabel = () => wanted.label !== null || wanted.view === "none";

async function refresh() {
  grid.refreshCards();
  const [own, { gone }] = [wanted, grid];
  if (!isOfOneLabel() && wanted.view !== "taught") return;
  await attempt(async () => {
    const staying = new Set(await call("rows", own));
    if (own === wanted && gone === grid.gone) grid.setGone(grid.rows.filter((row) => !staying.has(row)));
  }, "Cannot show the labels");
}

filter.onkeydown = (event) => event.key === "Enter" && classes.firstChild?.click();

export default {
  name: "Browse",
  root,
  keys: [["Space", "select"], ["Shift", "a range"], ["a–z", "relabel"], ["Enter", "enlarge"], ["Alt ↓", "next class"]],
  enter({ view, label } = {}) {
    if (view) open(view, label);
    else if (wanted.label && !labels().includes(wanted.label)) open("all");
    else reopen();
  },
  update() {
    if (drawnAt === moment() + labels()) return;
    drawnAt = moment() + labels();
    drawLists();
    drawToolbar();
    refresh();
  },
  onKey(event) {
    const typed = typedBy(event);
    const step = event.altKey && { ArrowUp: -1, ArrowDown: 1 }[event.key];
    if (step) {
      const entries = [...root.querySelectorAll(".entry")];
      entries[entries.findIndex((entry) => entry.ariaCurrent === "true") + step]?.click();
      root.querySelector("[aria-current=true]").scrollIntoView({ block: "nearest" });
    } else if (typed !== null) search(typed);
    else if (event.ctrlKey || event.metaKey || event.altKey) return event.key === "a" && grid.onKey(event);
    else if (event.key === "0") relabel(null);
    else if (event.key === "1" && wanted.label) relabel(wanted.label);
    else if (event.key === ".") reopen();
    else return grid.onKey(event);
    return true;
  },
  onUndo: () => root.isConnected && refresh(),
};
