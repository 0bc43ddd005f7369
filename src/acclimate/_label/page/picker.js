// The list of classes, with its search. It hands the chosen class to whichever screen is open.
import { state } from "./connection.js";
import { $, UNKNOWN, element, fill, imageAddress, singleClick } from "./dom.js";
import { enlarge } from "./viewer.js";
import { noneTitle } from "./words.js";

const MOST_LISTED = 100;
const MOST_IN_VIEW = 12;
const GUESSES_SHOWN = 3;
// Names that are no longer than this go four to a row on a narrow screen.
const SHORT_NAME = 3;

// What the open screen has asked for: `pick`, its `help`, whether it `isEnabled`, and its `guesses` if it has any.
let screen;
let listed = [];
// The place in the list that the arrow keys have moved to.
let cursor = null;
// The tile that had the focus before a search took it.
let searchedFrom = null;

const typed = () => $("search").value.trim();
const plain = (text) => text.toLowerCase().replace(/[\s_-]+/g, " ");
const squeezed = (text) => plain(text).replaceAll(" ", "");

export function showPicker(options) {
  screen = options;
  render();
}

export function pick(name, isNew = false) {
  if (screen.isEnabled && screen.pick(name, isNew)) closeSearch();
}

export function pickMarked() {
  if (marked() !== undefined) pick(marked());
}

export function classWithKey(key) {
  return state.classes.find((each) => each.key && each.key === key)?.name;
}

export function moveCursor(step) {
  const place = listed.findIndex(({ name }) => name === marked());
  cursor = Math.min(Math.max(place + step, 0), Math.min(listed.length, MOST_LISTED) - 1);
  render();
  $("classes").querySelector(".picked")?.scrollIntoView({ block: "nearest" });
}

export function closeSearch() {
  $("search").value = "";
  $("search").blur();
  searchedFrom?.focus();
  searchedFrom = null;
  cursor = null;
  if (screen) render();
}

// The whole name comes first, then its start, then the starts of its words, and last any part of it.
function matches() {
  const query = plain(typed());
  const words = query.split(" ");
  const rank = ({ name }) => {
    const text = plain(name);
    const startsWords = words.every((word) => ` ${text}`.includes(` ${word}`));
    return [name === typed(), squeezed(name) === squeezed(query), squeezed(name).startsWith(squeezed(query)), startsWords, true].indexOf(true);
  };
  const found = state.classes.filter(({ name }) => words.every((word) => squeezed(name).includes(word)));
  return found.sort((first, second) => rank(first) - rank(second));
}

function marked() {
  return cursor !== null || typed() ? listed[cursor ?? 0]?.name : screen.guesses?.[0];
}

function classButton(name, ...children) {
  const className = name === marked() ? "picked" : "";
  return element("button", { className, title: name, disabled: !screen.isEnabled, onclick: singleClick(() => pick(name)) }, ...children);
}

function classRow({ name, key, examples }) {
  const pictures = examples.map((id) =>
    element("img", { className: "picture", src: imageAddress(id, "small"), alt: `An example of ${name}`, onclick: () => enlarge(id) }));
  return element("div", { className: "class" }, classButton(name, element("kbd", {}, key), element("span", {}, name)), ...pictures);
}

// Enter never makes a class, so that a slip in a search cannot. The label goes to what was on show at the click.
function newClassButton(name) {
  const make = () => pick(name, true);
  return element("button", { id: "new-class", disabled: !screen.isEnabled, onclick: singleClick(make) }, `Make a new class, “${name}”`);
}

function render() {
  const hasMany = state.classes.length > MOST_LISTED;
  // Of very many classes, those with a key are listed first. The order never depends on the image.
  const all = hasMany ? state.classes.toSorted((first, second) => !first.key - !second.key) : state.classes;
  listed = typed() ? matches() : all;
  const rows = listed.slice(0, MOST_LISTED).map(classRow);
  if (listed.length > MOST_LISTED) rows.push(element("p", { className: "note" }, `Type to find the other ${listed.length - MOST_LISTED}.`));
  if (state.can_adapt && typed() && !listed.some(({ name }) => squeezed(name) === squeezed(typed()))) rows.push(newClassButton(typed().normalize()));
  fill($("classes"), rows);
  $("classes").classList.toggle("short", !typed() && listed.every(({ name }) => name.length <= SHORT_NAME));
  $("guesses").hidden = !screen.guesses || state.classes.length <= MOST_IN_VIEW;
  fill($("guesses"), (screen.guesses ?? []).slice(0, GUESSES_SHOWN).map((name) => classButton(name, name)));
  $("search").placeholder = `Type to find a class${state.can_adapt ? ", or to name a new one" : ""}`;
  $("help").textContent = screen.help;
  $("unknown-title").textContent = noneTitle();
  $("unknown").disabled = !screen.isEnabled;
}

$("search").onfocus = ({ relatedTarget }) => (searchedFrom ??= relatedTarget?.closest(".select"));
$("search").oninput = () => {
  cursor = null;
  // An empty box would swallow the keys of the classes.
  if (!$("search").value) closeSearch();
  else render();
};
$("unknown").onclick = singleClick(() => pick(UNKNOWN));
