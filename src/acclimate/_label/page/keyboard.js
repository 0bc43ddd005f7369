// The keys. `screen` is the one that is open, which may offer `undo`, `skip`, `enlarge` and `labelEnlarged`.
import { $, UNKNOWN } from "./dom.js";
import { MAP_KEY, toggleMap } from "./maps.js";
import { classWithKey, closeSearch, moveCursor, pick, pickMarked } from "./picker.js";
import { closeViewer, enlarged } from "./viewer.js";

export function handleKey(event, screen) {
  if (!(screen?.parts.includes("picker") || enlarged()) || event.isComposing || $("trade").open) return;
  const action = enlarged() ? actionInViewer(event, screen) : actionFor(event, screen);
  if (!action) return;
  event.preventDefault();
  // A key that is held down must not answer a whole row of images.
  if (!event.repeat || ["ArrowDown", "ArrowUp"].includes(event.key)) action();
}

// A class's key labels the enlarged image, unless that is only an example.
function actionInViewer(event, screen) {
  if (event.ctrlKey || event.metaKey || event.altKey) return undefined;
  if (event.key === "+") return closeViewer;
  if (event.key === MAP_KEY) return toggleMap;
  if (!screen.labelEnlarged) return undefined;
  const name = event.key === "-" ? UNKNOWN : classMeant(event);
  return name === undefined ? undefined : () => screen.labelEnlarged(enlarged(), name) && closeViewer();
}

function actionFor(event, screen) {
  const { key, target } = event;
  const isTyping = target === $("search");
  if (event.ctrlKey || event.metaKey || event.altKey) return key === "z" && !isTyping ? screen.undo : undefined;
  // A control that was reached with Tab keeps the keys that work it.
  if (key === "Enter" && target.matches("button, a, summary")) return undefined;
  if (key.startsWith("Arrow") && target.matches("select, [type=range]")) return undefined;
  const anywhere = { Enter: pickMarked, ArrowDown: () => moveCursor(1), ArrowUp: () => moveCursor(-1), Escape: closeSearch }[key];
  if (anywhere || isTyping) return anywhere;
  const fixed = {
    ArrowLeft: screen.undo,
    ArrowRight: screen.skip,
    "+": screen.enlarge,
    [MAP_KEY]: toggleMap,
    "-": () => pick(UNKNOWN),
    "/": () => $("search").focus(),
  }[key];
  const name = classMeant(event);
  if (fixed || name !== undefined) return fixed ?? (() => pick(name));
  if (/^\S$/u.test(key)) $("search").focus();
  return undefined;
}

// On some layouts, the row of digits gives other signs unless Shift is held.
function classMeant({ key, code, shiftKey }) {
  const digit = code.match(/^Digit(\d)$/)?.[1];
  if (!digit || key === digit) return classWithKey(key);
  return classWithKey(shiftKey ? `⇧${digit}` : digit);
}
