// The user's changes, their undoing, and the line at the foot of the page that says what they did.

import { NONE, button, count, el, fill, key } from "./dom.js";
import { Unreachable, call, poll, server } from "./server.js";

export const hooks = { go: null, onUndo: null };
const undoable = [];
let news = null;
let queue = Promise.resolve();

export function say(text, more = {}) {
  news = { text, ...more };
  drawNews();
}

// Gives whether it worked. A failure is shown, and the caller leaves the page as it was.
export async function attempt(action, failure = "Not saved") {
  try {
    await action();
    return true;
  } catch (error) {
    say(`${failure}: ${error.message}.`, { isError: true });
    return false;
  }
}

// The status is fetched first, so that the line never shows an earlier change's effect as this one's.
export async function sayWithEffect(text) {
  say(text, { isWaiting: true });
  await poll();
  say(text, { hasEffect: true });
}

// Changes are made in the order of their keys, so that an undo never overtakes the change that it is for.
export function inTurn(action, failure) {
  queue = queue.then(() => attempt(action, failure));
  return queue;
}

export function answer(rows, label) {
  return inTurn(async () => {
    const change = await call("answer", { rows, label });
    remember(async () => {
      const undone = await call("undo", { change });
      const others = rows.length - undone.length;
      hooks.onUndo("answer", undone);
      const left = others ? ` Left ${count(others, "image")} with a later answer.` : "";
      sayWithEffect(`Took back ${count(undone.length, "answer")}.${left}`);
    });
    sayWithEffect(`Saved ${count(rows.length, "image")} as ${label ?? NONE}.`);
  });
}

export function remember(undo) {
  undoable.push(undo);
}

export function undo() {
  return inTurn(async () => {
    const latest = undoable.pop();
    if (!latest) return say("There is nothing to undo.");
    await latest().catch((error) => {
      if (error instanceof Unreachable) undoable.push(latest);
      throw error;
    });
  }, "Not undone");
}

export function drawNews() {
  const { status, lost } = server;
  const problem = lost ?? status?.error;
  const line = document.querySelector("#news");
  line.classList.toggle("error", Boolean(problem || news?.isError));
  if (problem) return fill(line, status?.round ? el("span", { title: problem }, `${problem}.`) : null);
  const isLearning = status?.round && (status.learning || news?.isWaiting);
  const moved = news?.hasEffect && !isLearning ? status.views.moved : null;
  fill(
    line,
    news && el("span", { title: news.text }, news.text),
    isLearning ? el("b.busy", stageOf(status) ?? "Learning") : null,
    moved === 0 && el("b", "No other label changed."),
    moved ? el("b", `${count(moved, "other label")} changed.`) : null,
    moved ? button(".link", () => hooks.go("Browse", { view: "moved" }), "See them") : null,
    undoable.length > 0 && button(".link", undo, "Undo ", key("Ctrl Z")),
  );
}

export function stageOf({ stage }) {
  if (!stage) return null;
  const [name, done, total] = stage;
  return total ? `${name}: ${done.toLocaleString("en")} of ${count(total, "image")}` : done ? `${name}: ${count(done, "image")}` : name;
}
