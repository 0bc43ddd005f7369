// Teach, Check and Review: one image at a time. The next one is shown at once, while the answer is saved.
import { act } from "./actions.js";
import { reportConflicts } from "./conflicts.js";
import { hasUnsaved, isStalled, isUnsaved, onChange, refresh, saveAnswers, state } from "./connection.js";
import { $, SKIPPED, element, fill, frameAddress, imageAddress, singleClick } from "./dom.js";
import { allowMaps, placeMap } from "./maps.js";
import { announce } from "./notices.js";
import { showPicker } from "./picker.js";
import { enlarge, showInFrame } from "./viewer.js";
import { answerText, areBoxes, askAboutBox } from "./words.js";

// Nobody judges a picture in less, so a quicker answer was meant for the one before it.
const LOOK_MILLISECONDS = 250;
// The same where the page has brought an image back unasked.
const SURPRISE_MILLISECONDS = 1200;
const RETRY_MILLISECONDS = 2000;
const HINT_MILLISECONDS = 1500;
const HELP = {
  teach: "Enter accepts the marked guess, and the key “.” shows a heat map.",
  check: "These images are drawn at random, and your answers only measure the model.",
  review: "The model sent it to review. Your answer teaches the next update, and measures nothing.",
};
const HELP_TO_CONFIRM = "The models disagree on it. A few answers will show which is right more often.";
const HELP_TO_FIND = {
  teach: "What you look for should come first. The key “.” shows a heat map.",
  check: "These images are drawn at random, more often from the high scores. They measure this model, and teach the next.",
};

const queues = { teach: [], check: [], review: [] };
// This tab's own answers, for Undo.
const histories = { teach: [], check: [], review: [] };
let mode = null;
// The question whose picture is in the frame, or on its way there.
let framed = null;
let hintTimer;
let version;
let runName;

export const questionScreens = Object.fromEntries(
  Object.keys(queues).map((name) => [name, { parts: ["question", "picker"], open: () => (mode = name), close, render, undo, skip, enlarge: enlargeCurrent, labelEnlarged }]),
);

function close() {
  mode = framed = null;
  askAboutBox(undefined);
  $("standing").hidden = true;
  placeMap("question", undefined);
  allowMaps(true);
}

// The image on show stays, whatever the server would now ask first. But an updated run may no longer check it.
onChange((isFresh) => {
  if (isFresh && version !== state.version) [version, queues.check] = [state.version, []];
  if (isFresh && runName !== state.run_name) followRun();
  for (const name of isFresh ? Object.keys(queues) : []) {
    const shown = name === mode ? queues[name].slice(0, 1) : [];
    queues[name] = [...shown, ...(state[name]?.queue ?? []).filter(({ id }) => id !== shown[0]?.id && !isUnsaved(id))];
    for (const { id, is_box } of name === mode ? queues[name] : []) {
      new Image().src = imageAddress(id, "large");
      if (is_box ?? state.has_boxes) new Image().src = frameAddress(id);
    }
  }
});

// A deployment's questions go with its run.
function followRun() {
  const cause = state.run_name ? "An update has made a new run." : "Another model was put into service, which ends the run.";
  if (runName) announce(`${cause} Your answers are kept, but for those under Check, which measured the last run's models.`, "handover");
  runName = state.run_name;
  for (const lists of [queues, histories]) Object.assign(lists, { teach: [], check: [] });
}

function answer(label, isNewClass = false) {
  const [asked, [question]] = [mode, queues[mode]];
  if (!question) return false;
  const isSeen = $("frame").classList.contains("seen");
  if (isStalled || !(isSeen || label === SKIPPED)) {
    hint(isStalled ? "That answer was not taken, since the server is silent." : "That answer was not taken, since it came too soon after this image.");
    return false;
  }
  const entry = { question: queues[asked].shift(), label };
  histories[asked].push(entry);
  const request = { mode: asked, changes: [{ image: question.id, label, was: question.answer }], new_class: isNewClass ? label : null };
  saveAnswers(request, (newer) => {
    // Undo takes back only what this tab has changed.
    if (!newer || question.id in newer) histories[asked] = histories[asked].filter((other) => other !== entry);
    // A picture that has left the queue for review cannot come back, and the server offers any other again.
    if (!newer && asked !== "review") askAgain(asked, { ...question, isSurprise: true });
    reportConflicts(request, newer);
  });
  render();
  return true;
}

function labelEnlarged(id, label) {
  return id === framed?.id && answer(label);
}

// An image that was labelled under Browse keeps that label.
function skip() {
  answer(queues[mode][0]?.answer || SKIPPED);
}

// The image comes back before the server has heard, so the next key is for that image.
function undo() {
  if (isStalled || !histories[mode].length) return;
  const [asked, { question, label }] = [mode, histories[mode].pop()];
  const request = { mode, isUndo: true, changes: [{ image: question.id, label: question.answer, was: label, is_bulk: question.is_bulk }] };
  saveAnswers(request, (newer) => {
    if (!newer || question.id in newer) queues[asked] = queues[asked].filter(({ id }) => id !== question.id);
    reportConflicts(request, newer);
  });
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
  const [isLoaded] = await Promise.all([$("image").decode().then(() => true, () => false), showInFrame($("in-frame"), question.id)]);
  if (framed !== question) return;
  if (isLoaded) {
    $("frame").className = "shown";
    $("frame").style.setProperty("--side", `${Math.max($("image").naturalWidth, $("image").naturalHeight)}px`);
    if (question.answer === SKIPPED) hint("You skipped this image earlier.");
    else if (question.answer) hint(`Skipping keeps “${answerText(question.answer)}”, which you gave under Browse.`);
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
  askAboutBox(question?.is_box);
  if (question !== framed) frame(question);
  if (!question) $("placeholder").textContent = hasUnsaved() ? "Choosing the next image…" : nothingLeft();
  $("skip").disabled = $("enlarge").disabled = !question;
  $("undo").disabled = !histories[mode].length;
  renderCount(question);
  renderLast();
  renderStanding();
  const isBlind = mode !== "teach" || isConfirming();
  placeMap("question", isBlind ? undefined : question?.id);
  allowMaps(!isBlind);
  const guesses = isBlind ? undefined : (question?.suggestions ?? []);
  const helpByMode = state.found === null ? HELP : { ...HELP, ...HELP_TO_FIND };
  const help = isConfirming() ? HELP_TO_CONFIRM : helpByMode[mode];
  const asked = areBoxes() ? "What is in the box?" : "Which class is this?";
  showPicker({ pick: answer, isEnabled: Boolean(question), guesses, help: `${asked} ${help}` });
}

function nothingLeft() {
  return mode === "review" ? "There is nothing to review. “acclimate serve --keep-for-review” keeps pictures for this screen." : "There is nothing more to ask.";
}

function isConfirming() {
  return mode === "teach" && state.teach.is_confirming;
}

function renderCount(question) {
  const { done, goal } = state[mode];
  const found = state.found === null ? "" : `, ${state.found} found`;
  const toGo = done < goal && question ? `, ${goal - done} to go` : "";
  const left = isConfirming() ? ", confirming the new model" : toGo;
  const site = question?.site ? `. This is from “${question.site}”` : "";
  const counts = {
    teach: `${done} labelled${found}${left}`,
    check: `${done} checked${found}, of at most ${goal}`,
    review: `${done} answered${toGo}${site}`,
  };
  $("left").textContent = counts[mode];
  $("open-trade").hidden = mode !== "check" || state.found !== null;
  Object.assign($("bar"), { max: Math.max(goal, 1), value: done });
}

function renderLast() {
  const own = histories[mode].at(-1);
  const last = own && hasUnsaved() ? { id: own.question.id, label: own.label } : state[mode].last;
  const text = last && `${isUnsaved(last.id) ? "Saving" : "Last"}: ${answerText(last.label)}`;
  $("last").href = { teach: "#answers", check: "#answers?kind=checked", review: "#review" }[mode];
  fill($("last"), last ? [element("img", { className: "picture", src: imageAddress(last.id, "small"), alt: "" }), element("span", {}, text)] : []);
}

// What the answers have shown, and the run's one next step. It has no button where that step is this screen.
function renderStanding() {
  $("standing").hidden = mode === "review";
  if (mode === "review") return;
  const { table, skips } = state.check;
  const { step, action, button } = state.next;
  const isHere = action === mode || (action === "confirm" && mode === "teach");
  $("figures").hidden = mode !== "check";
  $("skips").textContent = skips;
  $("conclusion").textContent = state[mode].conclusion;
  $("step").textContent = `Next: ${step}.`;
  $("step-action").hidden = isHere || !button || state.update.is_running;
  $("step-action").textContent = button;
  $("figure-title").textContent = table.title;
  fill($("figure-rows"), table.rows.map((cells) => element("tr", {}, ...cells.map((text) => element("td", {}, text)))));
}

$("undo").onclick = singleClick(undo);
$("skip").onclick = singleClick(skip);
$("enlarge").onclick = $("image").onclick = $("in-frame").onclick = enlargeCurrent;
$("step-action").onclick = singleClick(() => act(state.next.action));
