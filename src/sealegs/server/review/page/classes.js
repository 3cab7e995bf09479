// Classes: add, rename, reword or remove one.

import { hooks, remember, sayWithEffect } from "./actions.js";
import { button, el, fill, meter, number, openDialog } from "./dom.js";
import { matching } from "./picker.js";
import { call, server } from "./server.js";

const filter = el("input", { type: "search", placeholder: "Find a class", ariaLabel: "Find a class", oninput: update });
const body = el("tbody");
const heads = ["Class", "The model reads", "Images", "Answers", ""];
const root = el(
  ".page",
  el(".toolbar", el(".heading", el("h2", "Classes")), filter, button(".primary", () => edit(null), "Add a class")),
  el("table.class-table", el("thead", el("tr", heads.map((head) => el("th", head)))), body),
);

function update() {
  const { classes, images_of: images, answers_of: answers } = server.status;
  const of = (counts, label) => (Object.hasOwn(counts, label) ? counts[label] : 0);
  const most = Math.max(1, ...Object.values(images));
  const line = (spec) =>
    el(
      "tr",
      el("td", spec.background ? el("bdi", spec.label) : button(".link", () => hooks.go("Browse", { view: "all", label: spec.label }), el("bdi", spec.label))),
      el("td.quiet", el("bdi", spec.wordings.join(" · "))),
      el("td", spec.background ? "background" : el(".size", number(of(images, spec.label)), meter(of(images, spec.label) / most))),
      el("td", number(of(answers, spec.label))),
      el("td", button("", () => edit(spec), "Edit")),
    );
  const found = matching(classes, filter.value, (spec) => spec.label);
  fill(body, found.map(line), !found.length && el("tr", el("td.quiet", { colSpan: heads.length }, "No class has that name.")));
}

async function change(from, to) {
  const { label: name = null, wordings = [], background = false } = to ?? {};
  await call("change_class", { label: from?.label ?? null, name, wordings, background });
  const { answers, answers_of: ofClasses } = server.status;
  const hasNones = answers > Object.values(ofClasses).reduce((sum, each) => sum + each, 0);
  const advice = !from && hasNones ? " Your answers of “none” stand; see Set aside." : "";
  await sayWithEffect(to ? `Saved the class ${to.label}.${advice}` : `Removed the class ${from.label}.`);
}

function edit(spec) {
  const isPlain = !spec || spec.wordings.join() === spec.label.replaceAll("_", " ");
  const name = el("input", { name: "name", value: spec?.label ?? "", required: true, autocomplete: "off" });
  const wordings = el("textarea", { name: "wordings", rows: 3, value: isPlain ? "" : spec.wordings.join("\n") });
  const note = el("p.note", { role: "alert" });
  const fields = el(
    "fieldset",
    el("label", "Name", name),
    el("label", "What it looks like", el("span.quiet", "One wording a line. If this is empty, the model reads the name."), wordings),
    el(".buttons", el("button.primary", "Save"), button("", () => dialog.close(), "Cancel"), spec && button(".danger", () => save(null), "Remove")),
  );
  const form = el("form", el("h2", spec ? "Edit the class" : "Add a class"), fields, note);
  const dialog = openDialog(".editor", form);

  async function save(edited) {
    fields.disabled = true;
    fill(note, el("span.busy", "The model is reading the class names"));
    try {
      await change(spec, edited);
      remember(() => change(edited, spec));
      dialog.close();
    } catch (error) {
      fill(note, el("span.error", `Not saved: ${error.message}.`));
      fields.disabled = false;
      name.focus();
    }
  }

  form.onsubmit = (event) => {
    event.preventDefault();
    const lines = wordings.value.split("\n").filter((line) => line.trim());
    save({ label: name.value.normalize().trim().replace(/\s+/g, " "), wordings: lines, background: spec?.background });
  };
}

export default {
  name: "Classes",
  root,
  keys: [["+", "add a class"], ["/", "find one"]],
  enter: update,
  update,
  onKey(event) {
    if (event.key === "+") edit(null);
    else if (event.key === "/") filter.focus();
    else return false;
    return true;
  },
};
