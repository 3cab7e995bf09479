// Builds elements. Text only ever goes in as text, so no name can become markup.

export function el(kind, ...parts) {
  const [tag, ...classes] = kind.split(".");
  const node = document.createElement(tag || "div");
  node.classList.add(...classes);
  if (parts[0]?.constructor === Object) {
    for (const [name, value] of Object.entries(parts.shift())) node[name] = value;
  }
  return fill(node, ...parts);
}

export function fill(node, ...children) {
  node.replaceChildren(...children.flat(2).filter((child) => child || child === 0));
  return node;
}

export function button(kind, onclick, ...children) {
  return el(`button${kind}`, { type: "button", onclick }, ...children);
}

export function notice(title, ...more) {
  return el(".notice", el("h2", title), ...more.map((part) => (typeof part === "string" ? el("p", part) : part)));
}

export function meter(share) {
  const inner = el("i");
  inner.style.width = `${100 * share}%`;
  return el(".meter", inner);
}

// A dialog leaves the page when it closes, and a click outside closes it.
export function openDialog(kind, ...children) {
  const dialog = el(`dialog${kind}`, el(".inside", ...children));
  dialog.onclose = () => dialog.remove();
  dialog.onmousedown = (event) => event.target === dialog && dialog.close();
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

export const key = (name) => el("kbd", name);
export const number = (value) => value.toLocaleString("en");
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const percent = (share) => `${Math.round(100 * share)}%`;
export const NONE = "none of these";
export const nameOf = (card) => card.label ?? { unsure: "unsure", failed: "failed" }[card.status] ?? NONE;
