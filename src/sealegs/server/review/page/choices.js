// The buttons and keys with which one image gets its label.

import { NONE, button, el, key, meter, percent } from "./dom.js";
import { pick, typedBy } from "./picker.js";
import { labels } from "./server.js";

const NUMBERED = 9;

// `options` are pairs of a label and its probability, which an audit leaves out.
export function choices(options, onPick, { enterAccepts = false } = {}) {
  const search = (typed) => pick("Which class is it?", typed, onPick);
  const root = el(
    ".choices",
    options.map(([label, chance], place) =>
      button(
        enterAccepts && !place ? ".choice.first" : ".choice",
        () => onPick(label),
        place < NUMBERED ? key(place + 1) : el("span.gap"),
        el("bdi", { title: label }, label),
        chance !== undefined && [meter(chance), el("span.share", percent(chance))],
      ),
    ),
    button(".choice", () => onPick(null), key("0"), el("i", NONE)),
    labels().length > Math.min(options.length, NUMBERED) &&
      button(".choice", () => search(""), key("/"), el("i", "find a class by typing")),
  );

  function onKey(event) {
    const typed = typedBy(event);
    const isPlain = !(event.ctrlKey || event.metaKey || event.altKey || event.repeat);
    const digit = event.key === "Enter" && enterAccepts ? 1 : /^\d$/.test(event.key) ? Number(event.key) : NaN;
    if (typed !== null) search(typed);
    else if (isPlain && digit <= options.length) onPick(digit ? options[digit - 1][0] : null);
    else return false;
    return true;
  }

  return { root, onKey };
}
