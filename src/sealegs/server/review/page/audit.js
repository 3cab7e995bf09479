// How good is it? A random audit, which shows our label only after the user has given theirs.

import { attempt, hooks, inTurn, remember, say } from "./actions.js";
import { choices } from "./choices.js";
import { NONE, count, el, fill, nameOf, notice, number } from "./dom.js";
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
    // A question stays until it is answered, even if another tab has moved the audit on.
    if (!shown && upcoming.length) ask(upcoming[0]);
    else if (!shown) fill(question, notice("Every image is checked or taught"));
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
  await inTurn(async () => {
    const { change, card } = await call("check", { row, label });
    shown = null;
    remember(async () => {
      const undone = await call("undo", { change });
      say(undone.length ? "Took back the check." : "That image has a later check, which stays.");
      hooks.onUndo("check", undone);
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

function aboutThreshold({ accuracy, kept, labelled, more_checks: more }) {
  const goal = `${Number((100 * accuracy).toFixed(2))}% right`;
  if (kept) return `The outputs keep the surest ${number(kept)} of ${count(labelled, "label")}, which are at least ${goal}.`;
  const advice = more ? `It needs ${count(more, "more check")} at the least.` : "Give it more answers, and audit again.";
  return `The outputs keep no label yet, since none is shown to be ${goal}. ${advice}`;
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
    threshold && el("p", aboutThreshold(threshold)),
    el("table", line("th")(["Class", "Precision", "Recall"]), score.classes.map(line("td"))),
  );
}

function update() {
  const { status } = server;
  warning.hidden = !status.warning;
  // After its first sentence, the warning gives advice for the command and the library.
  const advice = "Check some images here. If many are wrong, answer a few under Ask me, or reword the classes.";
  fill(warning, el("b", "Weak match: "), `${status.warning?.split(". ")[0]}. ${advice}`);
  const moment = `${status.round} ${status.checks}`;
  if (moment !== drawnAt && !isBusy) load();
  drawnAt = moment;
}

export default {
  name: "How good is it?",
  root,
  keys: [["a–z", "find a class"], ["0", "none"]],
  enter() {
    shown = drawnAt = null;
    update();
  },
  update,
  onKey: (event) => shown?.onKey(event),
  onUndo(kind) {
    if (kind === "check") shown = null;
    if (root.isConnected) load();
  },
};
