// The server's state, and the requests that change it. They go in order, and each is repeated until the server answers.
import { counted } from "./dom.js";
import { complain, notify } from "./notices.js";

const PATIENCE_MILLISECONDS = 2000;
const RETRY_MILLISECONDS = 1000;
const TIMEOUT_MILLISECONDS = 60000;
const ACCEPTED = 200;
const REPLACED = 410;
// Any other reply is from another run or another program on this port, and must not cost an answer.
const OWN_REPLIES = [ACCEPTED, REPLACED, 400, 413, 500];

export let state;
// While the server is silent, no further answer is taken.
export let isStalled = false;
// The server has been started again, under another address.
let isReplaced = false;

const listeners = [];
// The requests with answers that wait for their reply, in order.
const unsaved = [];
let queue = Promise.resolve();

export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
export const onChange = (listener) => listeners.push(listener);
export const isUnsaved = (id) => unsaved.some(({ body }) => body.changes.some(({ image }) => image === id));
export const hasUnsaved = () => unsaved.length > 0;
export const refresh = () => send("state");

// With no `body` this is a GET, which no action takes. It would be repeated for ever, and hold up all later requests.
// Resolves to the reply, or to null if the request was refused. `settled` gets that before the page is drawn again.
export function send(path, body, settled = () => {}) {
  queue = queue.then(async () => {
    const { status, text } = await untilAnswered(path, body);
    const reply = status === ACCEPTED ? JSON.parse(text) : null;
    const isFresh = Boolean(reply?.classes);
    const kind = ["choices", "renaming"].includes(path) ? "options" : "error";
    if (isFresh) state = reply;
    else if (reply || status === REPLACED) isReplaced = true;
    else complain(body ? `That was not saved. ${text}` : text, kind);
    if (reply && kind === "options") notify(kind, "");
    settled(reply);
    isStalled = isReplaced;
    if (isReplaced) stall();
    else notify("connection", "");
    if (state) for (const listener of listeners) listener(isFresh);
    return reply;
  });
  return queue;
}

// Each change names the answer that it `was` given on. `settled` gets the newer answers that the server has kept in
// the place of any, by image, or null if it refused them all.
export function saveAnswers(request, settled, key = `${heldPrefix()}${Date.now()} ${crypto.randomUUID()}`) {
  const waiting = { body: { ...request }, key, newer: {} };
  unsaved.push(waiting);
  hold(waiting);
  return send("answers", waiting.body, (reply) => {
    unsaved.shift();
    store((held) => held.removeItem(key));
    for (const later of reply ? unsaved : []) withdraw(later, reply.newer);
    settled(reply && { ...waiting.newer, ...reply.newer });
  });
}

// A change that builds on one which was not saved, such as its Undo, must not reach the newer answer either.
function withdraw(waiting, newer) {
  const isStale = ({ image }) => image in newer;
  for (const { image } of waiting.body.changes.filter(isStale)) waiting.newer[image] = newer[image];
  waiting.body.changes = waiting.body.changes.filter((change) => !isStale(change));
  hold(waiting);
}

// The browser holds each answer until it is saved, so it outlives this tab too.
export function saveHeldAnswers(settled) {
  store((held) => {
    for (const key of Object.keys(held).filter((key) => key.startsWith(heldPrefix())).sort()) {
      const request = JSON.parse(held.getItem(key));
      saveAnswers(request, (newer) => settled(request, newer), key);
    }
  });
}

const heldPrefix = () => `acclimate ${state.run} `;
const hold = ({ key, body }) => store((held) => held.setItem(key, JSON.stringify(body)));

// A browser may forbid storage. The tab then still holds the answer.
function store(action) {
  try {
    action(localStorage);
  } catch (error) {
    if (!(error instanceof DOMException)) throw error;
  }
}

// For a reply that is not the state. It resolves to null, with a notice, if there is none.
export async function read(path, kind) {
  try {
    const response = await fetch(path);
    if (response.ok) return await response[kind]();
    complain(await response.text());
  } catch {
    complain("The server does not answer. Check that “acclimate label” is still running, and try again.");
  }
  return null;
}

async function untilAnswered(path, body) {
  const options = path === "state" ? {} : { method: "POST", body: JSON.stringify(body ?? {}) };
  const timer = setTimeout(stall, PATIENCE_MILLISECONDS);
  for (;;) {
    const reply = await fetch(path, { ...options, signal: AbortSignal.timeout(TIMEOUT_MILLISECONDS) })
      .then(async (response) => ({ status: response.status, text: await response.text() }))
      .catch(() => null);
    if (OWN_REPLIES.includes(reply?.status)) {
      clearTimeout(timer);
      return reply;
    }
    stall();
    await pause(RETRY_MILLISECONDS);
  }
}

function stall() {
  isStalled = true;
  const count = unsaved.flatMap(({ body }) => body.changes).length;
  const waiting = count ? `${counted(count, "answer")} will be saved when it does.` : "The page keeps trying.";
  const silent = `The server has not answered yet. ${waiting} If “acclimate label” has stopped, run it again as before.`;
  const replaced = "“acclimate label” was started again, and has every answer from this tab. Go on at the address that it printed.";
  notify("connection", isReplaced && !hasUnsaved() ? replaced : silent);
}

window.addEventListener("beforeunload", (event) => hasUnsaved() && event.preventDefault());
