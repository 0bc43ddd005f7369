// Options, and the offer to teach "(unknown)". Each change is saved at once, for the next update.
import { onChange, send, state } from "./connection.js";
import { $, counted, element } from "./dom.js";
import { notify } from "./notices.js";
import { noneTitle } from "./words.js";

const form = $("options");
let drawnClasses;
let drawnNewClasses;
let unsavedChanges = 0;

export const optionsScreen = { parts: ["options"], render, close: () => notify("options", "") };

const inputsIn = (id) => [...$(id).querySelectorAll("input")];

function choose(changes) {
  unsavedChanges += 1;
  send("choices", changes, () => (unsavedChanges -= 1));
}

function drawClasses() {
  const row = (properties) => ({ name }) => element("label", {}, element("input", properties), " ", name);
  $("shares").replaceChildren(...state.classes.map(row({ type: "number", min: 0, step: "any", required: true })));
  $("sought").replaceChildren(...state.classes.map(row({ type: "checkbox" })));
}

// Renaming and removing take the class's answers along.
function drawNewClasses() {
  const row = ({ name, answers }) => {
    const field = element("input", { type: "text", value: name, required: true, ariaLabel: `The name of the class ${name}` });
    const rename = () => field.reportValidity() && send("renaming", { name, new_name: field.value });
    field.addEventListener("keydown", ({ key }) => key === "Enter" && rename());
    const remove = () => send("renaming", { name, new_name: null });
    const buttons = Object.entries({ Rename: rename, Remove: remove }).map(([text, onclick]) => element("button", { type: "button", onclick }, text));
    return element("div", { className: "tools" }, field, ...buttons, element("span", { className: "note" }, counted(answers, "answer")));
  };
  $("new-classes").hidden = !state.new_classes.length;
  $("new-class-rows").replaceChildren(...state.new_classes.map(row));
}

// A field that is being typed in is left alone.
function setValue(input, value) {
  if (input !== document.activeElement) input.value = Number(value.toPrecision(4));
}

function render() {
  const names = JSON.stringify(state.classes.map(({ name }) => name));
  if (drawnClasses !== names) drawClasses();
  drawnClasses = names;
  if (drawnNewClasses !== JSON.stringify(state.new_classes)) drawNewClasses();
  drawnNewClasses = JSON.stringify(state.new_classes);
  $("removed-title").textContent = noneTitle();
  // A false detection is always learned.
  $("unknown-options").hidden = state.has_boxes;
  if (unsavedChanges) return;
  const { unknown, keep_source, prior, find, false_alarms } = state.options;
  const shares = typeof prior === "string" ? null : new Map(Object.entries(prior));
  $("option-unknown").checked = unknown;
  $("option-keep-source").checked = keep_source;
  form.prior.value = shares ? "own" : prior;
  $("shares").hidden = !shares;
  inputsIn("shares").forEach((input, place) => setValue(input, shares?.get(state.classes[place].name) ?? state.classes[place].count));
  inputsIn("sought").forEach((input, place) => (input.checked = find.includes(state.classes[place].name)));
  setValue($("option-rate"), 100 * false_alarms);
}

function changesBy(input) {
  const nameAt = (place) => state.classes[place].name;
  if (input === $("option-unknown")) return { unknown: input.checked };
  if (input === $("option-keep-source")) return { keep_source: input.checked };
  if (input === $("option-rate")) return { false_alarms: input.valueAsNumber / 100 };
  if ($("sought").contains(input)) return { find: inputsIn("sought").flatMap((box, place) => (box.checked ? [nameAt(place)] : [])) };
  if (form.prior.value !== "own") return { prior: form.prior.value };
  return { prior: Object.fromEntries(inputsIn("shares").map((field, place) => [nameAt(place), field.valueAsNumber || 0])) };
}

form.onchange = ({ target }) => !$("new-classes").contains(target) && target.reportValidity() && choose(changesBy(target));
form.onsubmit = (event) => event.preventDefault();

onChange(() => {
  const offer = "Some images seem to be of no known class. Should the model learn to answer “(unknown)” for such images? If not, it gives each a class.";
  notify("offer", state.can_adapt && state.offers_to_reject ? offer : "", { Yes: () => choose({ unknown: true }), No: () => choose({ unknown: false }) });
});
