// One image enlarged, with its whole name and the images most like it.

import { answer, attempt } from "./actions.js";
import { choices } from "./choices.js";
import { button, el, fill, key, nameOf, openDialog, percent } from "./dom.js";
import { picture } from "./pictures.js";
import { call } from "./server.js";

// `step` moves through the grid, and gives the row that it comes to.
export function enlarge(first, step) {
  const dialog = openDialog(".details");
  let options, wanted;

  async function show(row) {
    [options, wanted] = [null, row];
    const [[card], alike] = await Promise.all([call("cards", { rows: [row] }), call("most_like", { row })]);
    if (wanted !== row) return;
    options = card.error ? null : choices(card.choices, async (label) => (await answer([row], label)) && dialog.close());
    const sureness = { taught: "your answer", labelled: `${percent(card.confidence)} sure` }[card.status];
    const small = (other) =>
      button(".alike", () => open(other.row), picture(other.row), el("bdi", { title: other.path }, nameOf(other)));
    fill(
      dialog.firstChild,
      el(
        ".question",
        el("figure", picture(row, { large: true }), el("figcaption", el("bdi", card.path))),
        el(
          ".side",
          el("h2", el("bdi", nameOf(card))),
          el("p.quiet", [card.error, sureness, card.was && `was ${card.was}`].filter(Boolean).join(" · ")),
          options?.root,
          el("p.hints", key("←"), key("→"), " next ", button(".link", () => dialog.close(), key("Esc"), " close")),
        ),
      ),
      alike.length > 0 && [el("h3", "Most like it"), el(".strip", alike.map(small))],
    );
    dialog.focus();
  }

  const open = (row) => attempt(() => show(row), "Cannot show the image").then((worked) => worked || dialog.close());
  dialog.tabIndex = -1;
  dialog.onkeydown = (event) => {
    const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (by) open(step(by));
    if (by || options?.onKey(event)) event.preventDefault();
  };
  open(first);
}
