// Finish: take the labels away.

import { attempt, inTurn, remember, sayWithEffect } from "./actions.js";
import { button, count, el, fill } from "./dom.js";
import { call, post, server } from "./server.js";

const root = el(".page.finish");

// `action` gives the words for when it is done.
function task(title, about, controls, verb, action) {
  const note = el("p.note", { role: "status" });
  const fields = el("fieldset.buttons", controls, el("button.primary", verb));
  const form = el("form.task", el("h3", title), el("p.quiet", about), fields, note);
  form.onsubmit = async (event) => {
    event.preventDefault();
    fields.disabled = true;
    fill(note, el("span.busy", "Labelling every image with all your answers"));
    fill(note, await action().then((done) => el("span.taught", `✓ ${done}`), (error) => el("span.error", `${error.message}.`)));
    fields.disabled = false;
  };
  return form;
}

const download = (name) => async () => {
  const href = URL.createObjectURL(await (await post("download", { name })).blob());
  el("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
  return `Downloaded ${name}`;
};

const load = () => attempt(async () => draw(await call("outputs")), "Cannot show the outputs");

function teachChecks() {
  return inTurn(async () => {
    const changes = await call("teach_checks");
    remember(async () => {
      for (const change of changes.reverse()) await call("undo", { change });
      sayWithEffect("The checks are an audit again.");
      load();
    });
    sayWithEffect("The checks are now answers.");
    load();
  });
}

function draw({ command, folder, mistakes }) {
  const { has_files: hasFiles, has_images: hasImages, answers_file: answersFile } = server.status;
  const folders = el("input", { value: "sorted", required: true, ariaLabel: "The new folder's name" });
  const how = el("select", { ariaLabel: "Copies or links" }, el("option", "copies"), hasFiles && el("option", "links"));
  const state = el("input", { value: "taught.safetensors", required: true, ariaLabel: "The state's name" });
  const wrote = (path) => `Wrote ${path}`;
  const copy = button("", () => attempt(() => navigator.clipboard.writeText(command), "Not copied"), "Copy");
  fill(
    root,
    el(".toolbar", el(".heading", el("h2", "Finish"), el("span.quiet", `Your answers are already saved in ${answersFile}.`))),
    mistakes > 0 &&
      el(
        ".task.buttons.caution",
        el("span", `The audit found ${count(mistakes, "wrong label")}, which the outputs keep. Teaching its checks mends those, but leaves no audit to score by.`),
        button("", teachChecks, "Teach the checks"),
      ),
    el(
      ".tasks",
      task("The table", "A row for each image, with its label, confidence and status.", [], "Download the table", download("labels.csv")),
      task("The report", "One page to share, with thumbnails and the audit's score.", [], "Download the report", download("report.html")),
      hasImages &&
        task("Class folders", `A new folder in ${folder}. The originals stay where they are.`, [folders, how], "Write the folders", () =>
          call("write_class_folders", { name: folders.value, link: how.value === "links" }).then(wrote),
        ),
      task("The state", "All that it has learned, for --load-state on more images or a feed.", [state], "Save the state", () =>
        call("save", { name: state.value }).then(wrote),
      ),
    ),
    command && el(".task", el("h3", "The command that gives the same table"), el(".buttons", el("pre", command), copy)),
  );
}

export default {
  name: "Finish",
  root,
  keys: [["Tab", "move"], ["Enter", "do it"]],
  enter: load,
};
