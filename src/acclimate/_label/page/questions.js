// Teach and Check: one image at a time. The next one is shown at once, while the answer is saved.
import { BUTTON_TEXTS, act } from "./actions.js";
import { hasUnsaved, isStalled, isUnsaved, onChange, refresh, saveAnswers, state } from "./connection.js";
import { $, SKIPPED, answerText, element, fill, imageAddress, singleClick } from "./dom.js";
import { showPicker } from "./picker.js";
import { enlarge } from "./viewer.js";

// Nobody judges a picture in less, so a quicker answer was meant for the one before it.
const LOOK_MILLISECONDS = 250;
// The same where the page has brought an image back unasked.
const SURPRISE_MILLISECONDS = 1200;
const RETRY_MILLISECONDS = 2000;
const HINT_MILLISECONDS = 1500;
const HELP = {
  teach: "Which class is this? Enter accepts the marked guess. Each answer steers the next questions.",
  check: "Which class is this? These images are drawn at random, and your answers only measure the model.",
};
const HELP_TO_CONFIRM = "Which class is this? The models disagree on it. A few answers will show which is right more often.";
const HELP_TO_FIND = {
  teach: "Which class is this? The images that are likeliest to be what you look for come first.",
  check: "Which class is this? These images are drawn at random, more often from the high scores. They measure this model, and teach the next.",
};

const queues = { teach: [], check: [] };
// This tab's own answers, for Undo.
const histories = { teach: [], check: [] };
let mode = null;
// The question whose picture is in the frame, or on its way there.
let framed = null;
let hintTimer;
let version;

export const questionScreens = Object.fromEntries(
  ["teach", "check"].map((name) => [name, { parts: ["question", "picker"], open: () => (mode = name), close, render, undo, skip, enlarge: enlargeCurrent }]),
);

function close() {
  mode = framed = null;
  $("figures").hidden = $("settled").hidden = true;
}

// The image on show stays, whatever the server would now ask first. But an updated run may no longer check it.
onChange((isFresh) => {
  if (isFresh && version !== state.version) [version, queues.check] = [state.version, []];
  for (const name of isFresh ? Object.keys(queues) : []) {
    const shown = name === mode ? queues[name].slice(0, 1) : [];
    queues[name] = [...shown, ...state[name].queue.filter(({ id }) => id !== shown[0]?.id && !isUnsaved(id))];
    for (const { id } of name === mode ? queues[name] : []) new Image().src = imageAddress(id, "large");
  }
});

function answer(label) {
  const [asked, [question]] = [mode, queues[mode]];
  if (!question) return false;
  const isSeen = $("frame").classList.contains("seen");
  if (isStalled || !(isSeen || label === SKIPPED)) {
    hint(isStalled ? "That answer was not taken, since the server is silent." : "That answer was not taken, since it came too soon after this image.");
    return false;
  }
  const entry = { question: queues[asked].shift(), label };
  histories[asked].push(entry);
  saveAnswers(asked, [{ image: question.id, label }], () => {
    histories[asked] = histories[asked].filter((each) => each !== entry);
    askAgain(asked, { ...question, isSurprise: true });
  });
  render();
  return true;
}

function skip() {
  answer(SKIPPED);
}

// The image comes back before the server has heard, so the next key is for that image.
function undo() {
  if (isStalled || !histories[mode].length) return;
  const { question, label } = histories[mode].pop();
  saveAnswers(mode, [{ image: question.id, label: question.answer, only_if: label }]);
  askAgain(mode, { ...question, isSurprise: false });
  render();
}

function askAgain(name, question) {
  queues[name] = [question, ...queues[name].filter(({ id }) => id !== question.id)];
}

function enlargeCurrent() {
  if (framed) enlarge(framed.id);
}

function hint(text) {
  $("hint").textContent = text;
  clearTimeout(hintTimer);
  hintTimer = setTimeout(() => ($("hint").textContent = ""), HINT_MILLISECONDS);
}

// The frame is "shown" once the picture has been drawn, and "seen" once there has been time to look at it.
async function frame(question) {
  const whileFramed = (action) => () => framed === question && action();
  framed = question;
  $("frame").className = "";
  if (!question) return;
  $("placeholder").textContent = "Loading the image…";
  $("image").src = imageAddress(question.id, "large");
  const isLoaded = await $("image").decode().then(() => true, () => false);
  if (framed !== question) return;
  if (isLoaded) {
    $("frame").className = "shown";
    $("frame").style.setProperty("--side", `${Math.max($("image").naturalWidth, $("image").naturalHeight)}px`);
    if (question.answer === SKIPPED) hint("You skipped this image earlier.");
    setTimeout(whileFramed(() => $("frame").classList.add("seen")), question.isSurprise ? SURPRISE_MILLISECONDS : LOOK_MILLISECONDS);
  } else {
    $("placeholder").textContent = "This image cannot be loaded. The page will try again.";
    setTimeout(whileFramed(giveUpImage), RETRY_MILLISECONDS);
  }
}

// The server offers it again, unless its file has gone.
function giveUpImage() {
  queues[mode] = [];
  $("image").removeAttribute("src");
  refresh();
}

function render() {
  const [question] = queues[mode];
  if (question !== framed) frame(question);
  if (!question) $("placeholder").textContent = hasUnsaved() ? "Choosing the next image…" : "There is nothing more to ask.";
  $("skip").disabled = $("enlarge").disabled = !question;
  $("undo").disabled = !histories[mode].length;
  renderCount(question);
  renderLast();
  renderFigures();
  renderSettled();
  const guesses = mode === "teach" && !isConfirming() ? (question?.suggestions ?? []) : undefined;
  const help = isConfirming() ? HELP_TO_CONFIRM : (state.found === null ? HELP : HELP_TO_FIND)[mode];
  showPicker({ pick: answer, isEnabled: Boolean(question), guesses, help });
}

function isConfirming() {
  return mode === "teach" && state.teach.is_confirming;
}

function renderSettled() {
  $("settled").hidden = mode !== "teach" || !state.teach.conclusion;
  $("settled").firstChild.textContent = state.teach.conclusion;
}

function renderCount(question) {
  const { done, goal } = state[mode];
  const found = state.found === null ? "" : `, ${state.found} found`;
  const atTheEnd = state.is_out_of_date ? "now update the model" : "the model is up to date";
  const toGo = done < goal && question ? `${goal - done} to go` : atTheEnd;
  const left = isConfirming() ? "confirming the new model" : toGo;
  $("left").textContent = mode === "teach" ? `${done} labelled${found}, ${left}` : `${done} checked${found}, of at most ${goal}`;
  Object.assign($("bar"), { max: Math.max(goal, 1), value: done });
}

function renderLast() {
  const own = histories[mode].at(-1);
  const last = own && hasUnsaved() ? { id: own.question.id, label: own.label } : state[mode].last;
  const text = last && `${isUnsaved(last.id) ? "Saving" : "Last"}: ${answerText(last.label)}`;
  $("last").href = mode === "teach" ? "#answers" : "#answers?kind=checked";
  fill($("last"), last ? [element("img", { className: "picture", src: imageAddress(last.id, "small"), alt: "" }), element("span", {}, text)] : []);
}

function renderFigures() {
  const { table, conclusion, step, action } = state.check;
  $("figures").hidden = mode !== "check";
  $("conclusion").textContent = conclusion;
  $("check-step").textContent = step;
  $("check-action").hidden = !action || action === "check";
  $("check-action").textContent = BUTTON_TEXTS[action];
  $("figure-title").textContent = table.title;
  fill($("figure-rows"), table.rows.map((cells) => element("tr", {}, ...cells.map((text) => element("td", {}, text)))));
}

$("undo").onclick = singleClick(undo);
$("skip").onclick = singleClick(skip);
$("enlarge").onclick = $("image").onclick = enlargeCurrent;
$("check-action").onclick = singleClick(() => act(state.check.action));
