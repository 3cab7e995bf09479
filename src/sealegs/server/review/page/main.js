// The frame around the views, and the keys that work in all of them.

import { drawNews, hooks, stageOf, undo } from "./actions.js";
import ask from "./ask.js";
import audit from "./audit.js";
import browse from "./browse.js";
import classes from "./classes.js";
import { button, count, el, fill, key, meter, notice } from "./dom.js";
import finish from "./finish.js";
import { poll, server } from "./server.js";

const VIEWS = [ask, browse, classes, audit, finish];
const find = (selector) => document.querySelector(selector);
const tabs = VIEWS.map((view) => button(".tab", () => go(view.name), view.name));
let current = null;

function go(name, details) {
  current = VIEWS.find((view) => view.name === name) ?? ask;
  sessionStorage.view = current.name;
  tabs.forEach((tab, place) => (tab.ariaCurrent = String(VIEWS[place] === current)));
  // Enter and Space must reach the view, and not press the tab again.
  document.activeElement.blur();
  fill(find("main"), current.root);
  const keys = [...current.keys, ["[ ]", "views"]];
  fill(find("#keys"), keys.map(([name, meaning]) => el("span", key(name), ` ${meaning}`)));
  current.enter(details);
}

function drawStart() {
  const { status, lost } = server;
  const problem = lost ?? status.error;
  const [, done, total] = status?.stage ?? [];
  const waiting = () =>
    notice(
      el("span.busy", stageOf(status) ?? "Starting"),
      total ? meter(done / total) : el("div"),
      "Each image is encoded once. If you stop, the same command goes on from here.",
    );
  fill(find("main"), problem ? notice("It cannot go on", el("p.error", `${problem}.`)) : waiting());
}

function update() {
  const { status } = server;
  drawNews();
  for (const tab of tabs) tab.disabled = !status?.round;
  if (status) {
    document.title = `${status.title} · sealegs`;
    fill(find("#title"), status.title);
  }
  if (!status?.round) return drawStart();
  fill(find("#totals"), `${count(status.views.all, "image")} · ${count(status.answers, "answer")}`);
  find("#weak").hidden = !status.warning;
  if (!current) go(sessionStorage.view);
  else if (!server.lost) current.update?.();
}

document.onkeydown = (event) => {
  const { target } = event;
  if (event.key === "Escape" && !target.closest("dialog")) target.closest("input")?.blur();
  const isPressing = target.matches("button") && ["Enter", " "].includes(event.key);
  if (!current || isPressing || target.closest("dialog, input, textarea, select")) return;
  const step = { "[": -1, "]": 1 }[event.key];
  if (event.key === "z" && (event.ctrlKey || event.metaKey)) undo();
  else if (step) go(VIEWS.at((VIEWS.indexOf(current) + step) % VIEWS.length).name);
  else if (!current.onKey?.(event)) return;
  event.preventDefault();
};

hooks.go = go;
hooks.onUndo = (kind, rows) => VIEWS.forEach((view) => view.onUndo?.(kind, rows));
fill(find("nav"), tabs);
find("#weak").onclick = () => go(audit.name);
server.listeners.push(update);
poll();
