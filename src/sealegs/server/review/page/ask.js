// Ask me: the images most worth an answer, one at a time.

import { answer, attempt, hooks } from "./actions.js";
import { choices } from "./choices.js";
import { button, el, fill, key, notice } from "./dom.js";
import { fetchAhead, picture } from "./pictures.js";
import { call, poll, server } from "./server.js";

const root = el(".question");
// These have been answered or skipped, and the status does not show it yet.
const passed = new Set();
// A question stays as it is until it is answered, so that no key changes its meaning under the user's hand.
let shown = null;
let isBusy = false;
// This row comes next, since its answer was just taken back.
let again = null;

async function update() {
  const { questions, learning, choosing } = server.status;
  for (const row of passed) if (!questions.includes(row)) passed.delete(row);
  if (isBusy || (shown && again === null)) return;
  const [row, following] = again === null ? questions.filter((each) => !passed.has(each)) : [again];
  shown = again = null;
  if (row === undefined) {
    const done = notice("Nothing is left to ask", "Every image has an answer, or was skipped.", browseButton());
    return fill(root, learning || choosing ? notice(el("span.busy", "Choosing the next images")) : done);
  }
  isBusy = true;
  await attempt(async () => draw((await call("cards", { rows: [row] }))[0]), "Cannot show the image");
  isBusy = false;
  if (again !== null) update();
  else if (following !== undefined) fetchAhead(following);
}

const browseButton = () => button(".primary", () => hooks.go("Browse"), "Browse the labels");

function draw(card) {
  const options = choices(card.choices, (label) => settle(() => answer([card.row], label)), { enterAccepts: true });
  shown = { row: card.row, ...options };
  root.dataset.row = card.row;
  fill(
    root,
    el("figure", picture(card.row, { large: true }), el("figcaption", el("bdi", card.path))),
    el(
      ".side",
      el("h2", "Which class is this?"),
      el("p.quiet", card.status === "none" ? "It seems to show none of the classes." : "This answer should settle the most other images."),
      options.root,
      button(".choice", skip, key("→"), el("i", "skip it")),
    ),
  );
}

const skip = () => settle(() => attempt(() => call("skip", { row: shown.row }).then(poll)));

async function settle(save) {
  if (!shown || isBusy) return;
  const { row } = shown;
  isBusy = true;
  if (await save()) {
    passed.add(row);
    shown = null;
  }
  isBusy = false;
  update();
}

export default {
  name: "Ask me",
  root,
  keys: [["Enter", "accept the first"], ["1–5", "pick"], ["a–z", "find a class"]],
  enter() {
    shown = null;
    update();
  },
  update,
  onKey: (event) => (event.key === "ArrowRight" ? (skip(), true) : shown?.onKey(event)),
  onUndo(kind, rows) {
    if (kind !== "answer") return;
    for (const row of rows) passed.delete(row);
    if (rows.length !== 1 || !root.isConnected) return;
    [again] = rows;
    update();
  },
};
