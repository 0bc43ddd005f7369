// Which screen is open. The address says so, and therefore Back and reloading work.
import { reportConflicts } from "./conflicts.js";
import { onChange, refresh, saveHeldAnswers, state } from "./connection.js";
import { $ } from "./dom.js";
import { gridScreens } from "./grid.js";
import { handleKey } from "./keyboard.js";
import { optionsScreen } from "./options.js";
import { closeSearch } from "./picker.js";
import { questionScreens } from "./questions.js";
import { resultScreen } from "./result.js";
import "./threshold.js";
import "./updating.js";

// A screen has `parts`, the ids of the elements that it shows, of which the first takes the focus, and `render`, which runs
// after every reply to `send`. It may have `open` and `close` and, if it shows the picker, the actions of keyboard.js.
const SCREENS = { result: resultScreen, ...questionScreens, ...gridScreens, options: optionsScreen };
const PARTS = new Set(Object.values(SCREENS).flatMap(({ parts }) => parts));

let screen;
let refreshTimer;
let isByPointer = false;

function route() {
  if (!state) return;
  const [asked, query] = location.hash.slice(1).split("?");
  const name = state.screens.includes(asked) ? asked : state.first_screen;
  const isNew = screen !== SCREENS[name];
  screen?.close?.();
  screen = SCREENS[name];
  for (const part of PARTS) $(part).hidden = !screen.parts.includes(part);
  for (const link of document.querySelectorAll("nav a")) link.setAttribute("aria-current", link.hash === `#${name}`);
  closeSearch();
  screen.open?.(Object.fromEntries(new URLSearchParams(query)));
  screen.render();
  if (isNew) focusScreen();
}

// The keys now belong to the screen, and no longer to the link that led to it.
function focusScreen() {
  $(screen.parts[0]).focus({ preventScroll: true });
}

onChange(() => {
  $("contradicted").textContent = state.contradicted || "";
  $("to-review").textContent = state.review?.goal - state.review?.done || "";
  for (const link of document.querySelectorAll("nav a")) link.hidden = !state.screens.includes(link.hash.slice(1));
  // Other commands change a deployment, and may end the run whose screen is open.
  clearTimeout(refreshTimer);
  if (state.seconds_to_refresh) refreshTimer = setTimeout(refresh, 1000 * state.seconds_to_refresh);
  const isFirst = !screen;
  if (state.screens.some((name) => SCREENS[name] === screen)) screen.render();
  else route();
  if (isFirst) saveHeldAnswers(reportConflicts);
});
window.addEventListener("hashchange", route);
window.addEventListener("focus", refresh);
document.addEventListener("pointerdown", () => (isByPointer = true));
document.addEventListener("keydown", (event) => {
  isByPointer = false;
  handleKey(event, screen);
});
// Enter and the arrows belong to the labelling, and not to whichever control was last used with a pointer.
document.addEventListener("click", (event) => event.detail && event.target.closest("button, a, [type=range]")?.blur());
document.addEventListener("change", ({ target }) => isByPointer && target.matches("select") && target.blur());
document.querySelector("nav").addEventListener("click", ({ target }) => target.matches("[aria-current=true]") && focusScreen());
refresh();
