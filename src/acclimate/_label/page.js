// The page shows the next image from its own queue at once, and sends the answers to the server in order.
const MOST_WITH_KEYS = 10, MOST_LISTED = 100, POLL_MILLISECONDS = 400;
const HELP = {
  teach: "Which class is this? Enter accepts the marked guess. Each answer steers the next questions.",
  check: "Which class is this? These are a random sample with no guess shown. Your answers only measure the model.",
};
const HELP_TO_FIND = {
  teach: "Which class is this? The likeliest finds come first, and each answer ranks the rest again.",
  check: "Which class is this? These are drawn at random, more often from the high scores. Your answers measure this model, and teach the next.",
};
const GONE = "That was not saved: the server does not answer. Run `acclimate label` again, and open its new address.";

const $ = (id) => document.getElementById(id);
const queues = { teach: [], check: [] };
const unsent = new Set();
let state, tab = location.hash.slice(1), listed = [], picked = -1, poll, requests = Promise.resolve();
if (!["check", "result"].includes(tab)) tab = "teach";

// Names only ever become text nodes.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// `body` is a function, so that an undo reads the state that the requests before it have left.
function request(path, body, settled = () => {}) {
  requests = requests.then(async () => {
    let problem = GONE, fresh;
    try {
      const response = await fetch(path, body && { method: "POST", body: JSON.stringify(body()) });
      if (response.ok) fresh = await response.json();
      else problem = await response.text();
    } catch {
      // The message above stands.
    }
    settled(Boolean(fresh));
    if (fresh) take(fresh);
    if (!fresh || body) showError(fresh ? "" : problem);
    if (state) render();
  });
}

function showError(message) {
  $("error").textContent = message;
  $("error").hidden = !message;
}

function take(fresh) {
  const hasFinished = state?.update.is_running && !fresh.update.is_running;
  for (const mode of ["teach", "check"]) {
    // The image on show stays, unless another tab has answered it.
    const [shown] = queues[mode], answered = new Set([...unsent, ...fresh[mode].answered]);
    const kept = shown && !answered.has(shown.id) ? [shown] : [];
    queues[mode] = [...kept, ...fresh[mode].queue.filter(({ id }) => id !== shown?.id && !answered.has(id))];
    for (const { id } of queues[mode]) new Image().src = `images/${id}`;
  }
  state = fresh;
  clearTimeout(poll);
  if (state.update.is_running) poll = setTimeout(() => request("state"), POLL_MILLISECONDS);
  if (hasFinished && state.update.error) showError(`The model was not updated. ${state.update.error}`);
  else if (hasFinished) location.hash = tab = "result";
}

function answer(label) {
  const mode = tab, question = queues[mode].shift();
  if (!question) return;
  unsent.add(question.id);
  request("answer", () => ({ mode, image: question.id, label }), (isSaved) => {
    unsent.delete(question.id);
    if (!isSaved) queues[mode].unshift(question);
  });
  closeSearch();
}

function undo() {
  const mode = tab;
  request("undo", () => ({ mode, image: state[mode].last?.id ?? "" }), (isDone) => {
    if (isDone && state[mode].last) queues[mode].unshift(state[mode].last);
  });
}

function closeSearch() {
  $("search").value = "";
  $("search").blur();
  search();
}

function search() {
  picked = -1;
  render();
}

// With few classes, each keeps its key. With many, the keys go to the guesses, and the rest are found by typing.
function listClasses(question) {
  const { classes } = state, typed = $("search").value.trim().toLowerCase();
  const all = classes.map((_, label) => label), digit = (place) => String((place + 1) % 10);
  if (typed) {
    const plain = (text) => text.toLowerCase().replaceAll("_", " "), words = plain(typed).split(/\s+/);
    const rank = (label) => (plain(classes[label]) === plain(typed) ? 0 : plain(classes[label]).startsWith(words[0]) ? 1 : 2);
    const found = all.filter((label) => words.every((word) => plain(classes[label]).includes(word)));
    return found.sort((first, second) => rank(first) - rank(second)).map((label) => ({ label, key: "" }));
  }
  if (classes.every((name) => /^[0-9a-z]$/i.test(name))) return all.map((label) => ({ label, key: classes[label] }));
  if (classes.length <= MOST_WITH_KEYS) return all.map((label) => ({ label, key: digit(label) }));
  const guesses = question?.suggestions ?? [], hasNumbers = classes.some((name) => /^\d/.test(name));
  return [
    ...guesses.map((label, place) => ({ label, key: hasNumbers ? "" : digit(place) })),
    ...all.filter((label) => !guesses.includes(label)).map((label) => ({ label, key: "" })),
  ];
}

function marked() {
  const [question] = queues[tab];
  if (picked >= 0 || $("search").value.trim()) return listed[Math.max(picked, 0)]?.label;
  return question?.suggestions[0];
}

function renderClasses(question) {
  listed = listClasses(question);
  const mark = marked();
  const buttons = listed.slice(0, MOST_LISTED).map(({ label, key }) => {
    const examples = (state.examples[label] ?? []).map((id) => element("img", { src: `images/${id}?small`, alt: "" }));
    const properties = { className: label === mark ? "class picked" : "class", disabled: !question, onclick: () => answer(label) };
    return element("button", properties, element("kbd", {}, key), element("span", {}, state.classes[label]), ...examples);
  });
  // Replacing a button between its press and its release would lose the click.
  if (buttons.map((button) => button.outerHTML).join("") !== $("classes").innerHTML) {
    $("classes").replaceChildren(...buttons);
    $("classes").querySelector(".picked")?.scrollIntoView({ block: "nearest" });
  }
  const hidden = listed.length - buttons.length;
  $("more").textContent = hidden ? `${hidden} more: type to find one.` : listed.length ? "" : "No class has that name.";
}

function renderFigures({ figures, subject, unscored }) {
  $("figures").hidden = tab !== "check" || !figures;
  if ($("figures").hidden) return;
  const percent = (value) => `${Math.round(100 * value)}%`;
  const points = (value) => `${value > 0 ? "+" : ""}${Math.round(100 * value)}`;
  const tenths = (value) => `${(100 * value).toFixed(1)}%`;
  const cells = (figure, show) => (figure ? [show(figure.value), figure.interval.map(show).join(" to ")] : ["not known", ""]);
  const row = (title, figure, show) => element("tr", {}, ...[title, ...cells(figure, show)].map((text) => element("td", {}, text)));
  const rows = [];
  if (state.find) {
    for (const when of ["before", "after"]) rows.push(row(`Recall ${when}`, figures[when].recall, percent));
    for (const when of ["before", "after"]) rows.push(row(`False alarms ${when}`, figures[when].false_alarms, tenths));
  } else {
    rows.push(row("Before", figures.before, percent));
    if (!figures.are_same) rows.push(row(`After (${subject})`, figures.after, percent), row("Difference, points", figures.difference, points));
  }
  $("figure-rows").replaceChildren(...rows);
  $("conclusion").textContent = figures.conclusion;
  $("caveat").textContent = `95% intervals on ${figures.images} images${state.find ? ", each weighed by its chance of being drawn" : ", valid whenever you stop"}.` +
    (unscored ? ` They say nothing of the ${unscored} that got no class.` : "");
}

function renderLabelling() {
  const { done, goal, last } = state[tab], [question] = queues[tab];
  const left = done < goal && question ? `${goal - done} to go` : tab === "teach" ? "now update the model" : "all done";
  const found = state.find ? `, ${state.find.found} found` : "";
  $("left").textContent = tab === "teach" ? `${done} labelled${found}, ${left}` : `${done} of at most ${goal} checked${found}`;
  Object.assign($("bar"), { max: Math.max(goal, 1), value: done });
  $("image").hidden = $("skip").disabled = $("unknown").disabled = !question;
  if (question) $("image").src = `images/${question.id}`;
  $("finished").hidden = Boolean(question);
  $("finished").textContent = unsent.size ? "Choosing the next image…" : "There is nothing more to ask.";
  $("undo").disabled = !last && !unsent.size;
  $("help").textContent = (state.find ? HELP_TO_FIND : HELP)[tab];
  renderFigures(state.check);
  renderClasses(question);
}

function renderUpdate({ is_running, is_possible, step, done, total, earlier }) {
  $("update").disabled = is_running || !is_possible;
  $("updating").hidden = !is_running;
  $("update-step").textContent = step;
  if (done < total) Object.assign($("update-bar"), { max: total, value: done });
  else $("update-bar").removeAttribute("value");
  $("earlier").textContent = earlier && `The model is updated. The one before it is kept in the run's folder, as ${earlier}.`;
}

function render() {
  for (const name of ["teach", "result", "check"]) $(`tab-${name}`).setAttribute("aria-current", name === tab);
  $("labelling").hidden = tab === "result";
  $("result").hidden = tab !== "result";
  renderUpdate(state.update);
  const report = `report?${state.version}`;
  if (tab !== "result") renderLabelling();
  else if ($("report").getAttribute("src") !== report) $("report").src = report;
}

function movePick(step) {
  const place = listed.findIndex(({ label }) => label === marked());
  picked = Math.min(Math.max(place + step, 0), Math.min(listed.length, MOST_LISTED) - 1);
  render();
}

function actionFor(event) {
  const { key, code, ctrlKey, metaKey, altKey } = event, isTyping = event.target === $("search");
  if (ctrlKey || metaKey || altKey) return key === "z" && !isTyping ? undo : undefined;
  if (key === "Enter") return event.target.matches("button") ? undefined : () => marked() === undefined || answer(marked());
  const anywhere = { ArrowDown: () => movePick(1), ArrowUp: () => movePick(-1), Escape: closeSearch }[key];
  if (anywhere || isTyping) return anywhere;
  // On some layouts the row of digits needs Shift.
  const keyed = [key, code.match(/^Digit(\d)$/)?.[1]].map((each) => listed.find((entry) => entry.key === each)).find(Boolean);
  if (keyed) return () => answer(keyed.label);
  const fixed = { ArrowLeft: undo, ArrowRight: () => answer("skip"), "-": () => answer("unknown"), "/": () => $("search").focus() }[key];
  if (!fixed && /^\S$/u.test(key)) $("search").focus();
  return fixed;
}

document.addEventListener("keydown", (event) => {
  const action = state && tab !== "result" && !event.isComposing && actionFor(event);
  if (!action) return;
  event.preventDefault();
  // A key that is held down must not answer a whole row of images.
  if (!event.repeat || ["ArrowDown", "ArrowUp"].includes(event.key)) action();
});
// Enter belongs to the marked class, and not to whichever button was clicked last.
document.addEventListener("click", (event) => event.detail && event.target.closest("button")?.blur());
for (const name of ["teach", "result", "check"]) {
  $(`tab-${name}`).onclick = () => {
    location.hash = tab = name;
    closeSearch();
  };
}
$("search").oninput = search;
$("undo").onclick = undo;
$("skip").onclick = () => answer("skip");
$("unknown").onclick = () => answer("unknown");
$("update").onclick = () => request("update", () => ({}));
window.addEventListener("focus", () => request("state"));
window.addEventListener("beforeunload", (event) => unsent.size && event.preventDefault());
request("state");
