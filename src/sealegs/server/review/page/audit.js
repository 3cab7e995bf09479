// How good is it? A random audit, which shows our label only after the user has given theirs.

import { attempt, hooks, remember, say } from "./actions.js";
import { choices } from "./choices.js";
import { NONE, count, el, fill, nameOf, notice } from "./dom.js";
import { fetchAhead, picture } from "./pictures.js";
import { call, labels, poll, server } from "./server.js";

const MOST_CLASSES_LISTED = 20;

const [warning, question, results] = [el("p.banner", { role: "note" }), el(".question"), el(".results")];
const root = el(".audit", warning, el(".columns", question, results));
let shown = null;
let isBusy = false;
let drawnAt;

function load() {
  return attempt(async () => {
    const { upcoming, score, threshold } = await call("audit");
    if (!upcoming.length) fill(question, notice("Every image is checked or taught"), (shown = null));
    else if (upcoming[0].row !== shown?.row) ask(upcoming[0]);
    if (upcoming[1]) fetchAhead(upcoming[1].row);
    drawScore(score, threshold);
  }, "Cannot show the audit");
}

function ask({ row, path }) {
  const listed = labels().length <= MOST_CLASSES_LISTED ? labels() : [];
  shown = { row, ...choices(listed.map((label) => [label]), (label) => check(row, label)) };
  question.dataset.row = row;
  fill(
    question,
    el("figure", picture(row, { large: true }), el("figcaption", el("bdi", path))),
    el(".side", el("h2", "Which class is this?"), el("p.quiet", "It was drawn at random. Our label is hidden."), shown.root),
  );
}

async function check(row, label) {
  if (isBusy) return;
  isBusy = true;
  await attempt(async () => {
    const card = await call("check", { row, label });
    remember(async () => {
      await call("undo_check", { row });
      say("Took back the check.");
      hooks.onUndo("check", [row]);
    });
    const agrees = card.label === label && card.status !== "unsure";
    say(`Saved the check: ${label ?? NONE}. ${agrees ? "Our label agrees." : `Ours was ${nameOf(card)}.`}`);
    await load();
    poll();
  });
  isBusy = false;
}

function range(name, { value, low, high }) {
  const [span, mark] = [el("i"), el("b")];
  Object.assign(span.style, { left: `${low}%`, width: `${high - low}%` });
  mark.style.left = `${value}%`;
  return el(".estimate", el("div", name, el("span", `${value.toFixed(1)}%`)), el(".range", span, mark));
}

function drawScore(score, threshold) {
  if (!score) {
    const how = "Label some random images, and this gives the accuracy. 100 checks give it to about 8 points, and 400 to about 4.";
    return fill(results, el("h2", "No checks yet"), el("p.quiet", how), el("p.quiet", "Checks teach it nothing, and are saved in a file of their own."));
  }
  const { value, low, high } = score.adapted;
  const line = (kind) => (cells) => el("tr", cells.map((cell) => el(kind, el("bdi", cell))));
  fill(
    results,
    el(".headline", `${value.toFixed(0)}% right`),
    el("p", `Between ${low.toFixed(1)}% and ${high.toFixed(1)}%, with 95% certainty, by ${count(score.images, "check")}.`),
    range("These labels", score.adapted),
    range("The class names alone", score.zero_shot),
    el("p.quiet", score.conclusion),
    threshold && el("p", threshold),
    el("table", line("th")(["Class", "Precision", "Recall"]), score.classes.map(line("td"))),
  );
}

function update() {
  const { status } = server;
  warning.hidden = !status.warning;
  fill(warning, el("b", "Weak match: "), status.warning);
  if (drawnAt !== (drawnAt = `${status.round} ${status.checks}`) && !isBusy) load();
}

export default {
  name: "How good is it?",
  root,
  keys: [["1–9", "pick"], ["a–z", "find a class"]],
  enter() {
    shown = drawnAt = null;
    update();
  },
  update,
  onKey: (event) => shown?.onKey(event),
  onUndo: () => root.isConnected && load(),
};
