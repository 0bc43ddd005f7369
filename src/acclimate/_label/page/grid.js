// Browse and Answers: a grid of images, any of which can be selected and labelled.
import { reportConflicts } from "./conflicts.js";
import { isStalled, onChange, read, saveAnswers, state } from "./connection.js";
import { $, UNKNOWN, counted, element, fill, imageAddress, singleClick } from "./dom.js";
import { notify } from "./notices.js";
import { showPicker } from "./picker.js";
import { enlarge } from "./viewer.js";
import { answerText, noneTitle } from "./words.js";

const TILES_AT_A_TIME = 120;
const predictedTitles = () => ({
  unknown: state.has_boxes ? "False detections" : "Images of no known class",
  changed: "Images whose class has changed",
  ...(state.has_threshold && { review: "Images that go to review" }),
});
const answeredTitles = () => ({
  answers: "All answers for teaching",
  contradicted: "Answers that the evidence contradicts",
  skipped: "Skipped images",
  none: `Answered with “${noneTitle()}”`,
  checked: "Answers of the check",
  checked_none: `“${noneTitle()}” in the check`,
});

// The address holds what is shown: its `kind`, and for a class its `name`, a `group` and the `order`.
let query = null;
let content = null;
let loadedVersion;
let loadedRun;
let tileCount;
let anchor;
// The new class whose reminder has been dismissed.
let revisited;
const selected = new Set();
// The changes to the images on show. Undo never reaches one that is out of view.
let undoStack = [];

const isPredicted = () => !Object.hasOwn(answeredTitles(), query.kind);
const isCheck = () => query.kind.startsWith("checked");
const sourceValue = ({ kind, name = "" }) => `${kind}:${name}`;
const shared = { parts: ["grid", "picker"], close: () => (query = null), render, undo, labelEnlarged };

export const gridScreens = {
  browse: { ...shared, open: (asked) => open({ kind: "class", name: state.classes[0].name, ...asked }) },
  answers: { ...shared, open: (asked) => open({ kind: "answers", ...asked }) },
};

async function open(asked) {
  query = { group: 0, order: "typical", ...asked, name: asked.kind === "class" ? asked.name : "" };
  const requested = query;
  [content, loadedRun, loadedVersion, tileCount, anchor] = [null, state.run_name, state.version, TILES_AT_A_TIME, undefined];
  selected.clear();
  undoStack = [];
  const found = await read(`grid?${new URLSearchParams(query)}`, "json");
  if (query !== requested) return;
  content = found;
  render();
}

function go(changes) {
  location.hash = `${isPredicted() ? "browse" : "answers"}?${new URLSearchParams({ ...query, ...changes })}`;
}

function setAnswers(images, label, isNewClass = false) {
  if (isStalled || !images.length) return false;
  const entry = { mode: isCheck() ? "check" : "bulk", label, earlier: images.map((image) => ({ ...image })) };
  const changes = images.map(({ id, answer }) => ({ image: id, label, was: answer }));
  undoStack.push(entry);
  save({ mode: entry.mode, changes, new_class: isNewClass ? label : null }, (newer) => {
    entry.earlier = entry.earlier.filter(({ id }) => newer && !(id in newer));
    undoStack = undoStack.filter(({ earlier }) => earlier.length);
  });
  selected.clear();
  render();
  return true;
}

function labelEnlarged(id, label) {
  return setAnswers(content.images.filter((image) => image.id === id), label);
}

function undo() {
  if (isStalled || !undoStack.length) return;
  const { mode, label, earlier } = undoStack.pop();
  save({ mode, isUndo: true, changes: earlier.map(({ id, answer, is_bulk }) => ({ image: id, label: answer, was: label, is_bulk })) });
  restore(earlier);
  const place = content.images.findIndex(({ id }) => id === earlier[0].id);
  tileCount = Math.max(tileCount, place + 1);
  render();
  $("tiles").children[place].scrollIntoView({ block: "nearest" });
}

// The tiles change at once, and change back where the server keeps another answer.
function save(request, settled = () => {}) {
  const shown = (answerOf) => request.changes.map((change) => ({ id: change.image, answer: answerOf(change) }));
  restore(shown(({ label }) => label).map((image) => ({ ...image, rival: null })));
  saveAnswers(request, (newer) => {
    if (!newer) restore(shown(({ was }) => was));
    else restore(Object.entries(newer).map(([id, answer]) => ({ id, answer })));
    settled(newer);
    reportConflicts(request, newer, () => query && open(query));
  });
}

function restore(images) {
  const byId = new Map(images.map((image) => [image.id, image]));
  for (const image of content?.images ?? []) Object.assign(image, byId.get(image.id));
}

// A label that the run was given shows until an answer takes its place.
const labelOf = ({ answer, kept }) => answer ?? kept;
const selectedImages = () => content.images.filter(({ id }) => selected.has(id));

// Renaming a group leaves the classes that were given to single images: any but the one that most of the group has.
function wholeSelection() {
  if (!isPredicted()) return content.images;
  const classOf = (image) => (labelOf(image) === UNKNOWN ? null : labelOf(image) || null);
  const [[commonest] = []] = [...Map.groupBy(content.images, classOf)].sort(([, first], [, second]) => second.length - first.length);
  return content.images.filter((image) => [null, commonest].includes(classOf(image)));
}

// Shift selects a range. An answer of the check is changed only by itself.
function toggle(place, event) {
  const { id } = content.images[place];
  const wasSelected = selected.has(id);
  if (isCheck()) selected.clear();
  if (event.shiftKey && anchor !== undefined && !isCheck()) {
    for (const image of content.images.slice(Math.min(anchor, place), Math.max(anchor, place) + 1)) selected.add(image.id);
  } else if (wasSelected) selected.delete(id);
  else selected.add(id);
  anchor = place;
  render();
}

function tile({ id }, place) {
  const picture = element("img", { className: "picture", src: imageAddress(id, "small"), alt: `Image ${place + 1}`, loading: "lazy" });
  return element(
    "div",
    { className: "tile" },
    element("button", { className: "select", tabIndex: place ? -1 : 0, onclick: (event) => toggle(place, event) }, picture, element("span", {})),
    element("button", { className: "enlarge", tabIndex: -1, title: "Enlarge", onclick: () => enlarge(id) }, "+"),
  );
}

// The tiles are one stop for Tab. Among them, the arrows move and + enlarges.
function onTileKey(event) {
  const tiles = [...$("tiles").querySelectorAll(".select")];
  const place = tiles.indexOf(event.target);
  const columns = getComputedStyle($("tiles")).gridTemplateColumns.split(" ").length;
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns, "+": 0 }[event.key];
  if (place < 0 || step === undefined) return;
  event.preventDefault();
  event.stopPropagation();
  const next = tiles[place + step] ?? event.target;
  for (const other of tiles) other.tabIndex = other === next ? 0 : -1;
  if (step) next.focus();
  else enlarge(content.images[place].id);
}

// Tiles are changed in place, so that the scrolling and the focus stay.
function renderTiles() {
  const images = content?.images.slice(0, tileCount) ?? [];
  if (!content) $("tiles").replaceChildren();
  $("more-tiles")?.remove();
  const made = $("tiles").children.length;
  $("tiles").append(...images.slice(made).map((image, place) => tile(image, made + place)));
  images.forEach((image, place) => {
    const [{ id, rival }, answer] = [image, labelOf(image)];
    const shown = $("tiles").children[place];
    shown.classList.toggle("contradicted", Boolean(rival));
    shown.firstChild.setAttribute("aria-pressed", selected.has(id));
    const doubt = rival ? `, but it looks like ${rival}` : "";
    shown.querySelector("span").textContent = answer === null ? "" : answerText(answer) + doubt;
  });
  if (images.length < content?.images.length) $("tiles").append(moreButton);
}

function renderMenus() {
  const option = (value, text) => element("option", { value }, text);
  const kinds = Object.entries(isPredicted() ? predictedTitles() : answeredTitles()).map(([kind, text]) => option(sourceValue({ kind }), text));
  const classes = state.classes.map(({ name, count }) => option(sourceValue({ kind: "class", name }), `Predicted as ${name} (${count})`));
  fill($("grid-source"), isPredicted() ? [...classes, ...kinds] : kinds);
  const groups = (content?.groups ?? []).map((count, place) => option(place + 1, `Group ${place + 1} (${count})`));
  fill($("grid-group"), [option(0, "All groups"), ...groups]);
  $("grid-source").value = sourceValue(query);
  $("grid-group").value = query.group;
  $("grid-order").value = query.order;
  $("grid-group").hidden = $("grid-order").hidden = !isPredicted();
}

function note() {
  if (!content) return "Loading…";
  const { images, count, hidden } = content;
  const first = images.length < count ? `The first ${images.length} of ` : "";
  const kept = state.can_adapt || !isPredicted() ? "" : " A deployment keeps only the pictures that it may ask about.";
  return `${first}${counted(count, "image")}.${kept}${hidden ? ` Another ${hidden} are hidden, because the check uses them.` : ""}`;
}

function render() {
  // After an update the classes hold other images. A selection that is under way is not disturbed.
  if (loadedRun !== state.run_name || (loadedVersion !== state.version && !selected.size)) open(query);
  renderMenus();
  renderTiles();
  const whole = content ? wholeSelection().length : 0;
  const last = undoStack.at(-1);
  $("grid-note").textContent = note();
  Object.assign($("select-all"), { textContent: `Select all ${whole}`, disabled: !whole, hidden: isCheck() });
  $("select-none").disabled = $("take-back").disabled = !selected.size;
  $("take-back").hidden = isPredicted();
  $("grid-undo").disabled = !last;
  $("grid-last").textContent = last ? `Last: ${counted(last.earlier.length, "image")}, ${answerText(last.label) ?? "no answer"}` : "";
  showPicker({ pick: (label, isNew) => setAnswers(selectedImages(), label, isNew), isEnabled: selected.size > 0, help: help() });
}

function help() {
  if (selected.size) return `You have selected ${counted(selected.size, "image")}. Choose the class${state.can_adapt ? ", or type the name of a new one" : ""}.`;
  if (!isPredicted()) return "To change an answer, click its image and choose another class.";
  return "Click images, or a range with Shift, and choose their class. To rename a whole group, select all of it.";
}

// An earlier "none of these" may be of the class that has just been made, and would then teach or count against it.
function remind() {
  const { name, teach, check } = state.to_revisit ?? {};
  const show = (kind) => () => (location.hash = `answers?kind=${kind}`);
  const dismiss = () => {
    revisited = name;
    remind();
  };
  const text = `You answered “${noneTitle()}” before “${name}” was a class. Change any such answer that should be “${name}” before you update.`;
  const buttons = { ...(teach && { "Show them": show("none") }), ...(check && { "Show those of the check": show("checked_none") }) };
  notify("revisit", name && name !== revisited ? text : "", { ...buttons, Done: dismiss });
}

onChange(remind);

const moreButton = element("button", { id: "more-tiles" }, "Show more");
moreButton.onclick = () => {
  tileCount += TILES_AT_A_TIME;
  render();
};
$("tiles").addEventListener("keydown", onTileKey);
$("select-all").onclick = () => {
  for (const { id } of wholeSelection()) selected.add(id);
  render();
};
$("select-none").onclick = () => {
  selected.clear();
  render();
};
$("take-back").onclick = () => setAnswers(selectedImages(), null);
$("grid-undo").onclick = singleClick(undo);
$("grid-source").onchange = ({ target }) => {
  const [, kind, name] = target.value.match(/^(\w+):(.*)$/s);
  go({ kind, name, group: 0 });
};
$("grid-group").onchange = ({ target }) => go({ group: target.value });
$("grid-order").onchange = ({ target }) => go({ order: target.value });
