// Picks a class by typing.

import { NONE, el, fill, number, openDialog } from "./dom.js";
import { labels } from "./server.js";

const MOST_SHOWN = 50;

export const plain = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").replaceAll("_", " ").toLowerCase();

// Names that are the text come first, then those that start with it, then those with a word that does.
export function matching(names, typed, textOf = (name) => name) {
  const text = plain(typed).trim();
  const rank = (name) => [name === text, name.startsWith(text), name.includes(` ${text}`), true].indexOf(true);
  const found = names.map((name) => [name, plain(textOf(name))]);
  const kept = found.filter(([, own]) => text.split(" ").every((word) => own.includes(word)));
  return kept.sort((a, b) => rank(a[1]) - rank(b[1])).map(([name]) => name);
}

export function pick(title, typed, onPick) {
  const input = el("input", { value: typed, placeholder: "Type a class", ariaLabel: title, spellcheck: false });
  const list = el("ul", { role: "listbox" });
  const dialog = openDialog(".picker", el("h2", title), input, list);
  let shown, place;

  function choose(label) {
    dialog.close();
    onPick(label);
  }

  function move(to) {
    place = Math.max(0, Math.min(to, shown.length - 1));
    shown.forEach((_, n) => (list.children[n].ariaSelected = String(n === place)));
    list.children[place].scrollIntoView({ block: "nearest" });
  }

  input.oninput = () => {
    const found = matching([...labels(), null], input.value, (label) => label ?? NONE);
    shown = found.slice(0, MOST_SHOWN);
    fill(
      list,
      shown.map((label) => el("li", { role: "option", onclick: () => choose(label) }, el(label ? "bdi" : "i", label ?? NONE))),
      found.length > shown.length && el("li.quiet", `Type more to find the other ${number(found.length - shown.length)}`),
      !found.length && el("li.quiet", "No class has that name. You can add one under Classes."),
    );
    move(0);
  };
  input.onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.isComposing || !(step || event.key === "Enter")) return;
    event.preventDefault();
    event.stopPropagation();
    if (step) move(place + step);
    else if (shown.length) choose(shown[place]);
  };
  input.oninput();
  input.setSelectionRange(typed.length, typed.length);
}

// Gives the text with which this key opens the picker, or null.
export function typedBy(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return null;
  return event.key === "/" ? "" : /^\p{L}$/u.test(event.key) ? event.key : null;
}
