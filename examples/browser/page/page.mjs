// Hands a file to the worker, and shows what comes back.
const [chooser, sample, channel, compiled, cancel, bar, status, result] = [
  "chooser", "sample", "channel", "compiled", "cancel", "bar", "status", "result",
].map((id) => document.getElementById(id));
let worker, latest, isRunning;

// No control is ever disabled or hidden, since it would lose the focus.
function show(state, text) {
  document.body.dataset.state = state;
  status.textContent = text;
  cancel.ariaDisabled = String(!isRunning);
  bar.hidden = state !== "busy";
  bar.removeAttribute("value");
}

function finish(state, text) {
  isRunning = false;
  show(state, text);
}

function offer(id, attribute, content, type) {
  const element = document.getElementById(id);
  URL.revokeObjectURL(element[attribute]);
  element[attribute] = URL.createObjectURL(new Blob([content], { type }));
  return element;
}

const answers = {
  ready: () => latest || show("ready", "Drop a picture on this page, or choose one."),
  broken({ text }) {
    stopPython();
    finish("broken", `Python could not start. ${text}`);
  },
  failure: ({ problem }) => finish("failed", `This page cannot use ${latest.name}: ${problem}`),
  progress: ({ share }) => (bar.value = share),
  result({ count, planes, covered, seconds, table, outlines, preview }) {
    const stem = latest.name.replace(/\.\w+$/, "");
    offer("preview", "src", preview, "image/png");
    offer("table", "href", table, "text/csv").download = `${stem}_nuclei.csv`;
    offer("outlines", "href", outlines, "image/png").download = `${stem}_outlines.png`;
    result.hidden = false;
    const found = count === 1 ? "1 nucleus covers" : `${count.toLocaleString("en")} nuclei cover`;
    const stack = planes > 1 ? ` The first of its ${planes} planes is shown.` : "";
    const share = `${(100 * covered).toFixed(1)}% of ${latest.name}`;
    finish("done", `${found} ${share}. That took ${seconds.toFixed(2)} s.${stack}`);
  },
};

function startPython() {
  worker = new Worker("worker.mjs", { type: "module" });
  worker.onmessage = ({ data }) => answers[data.kind](data);
  worker.onerror = ({ message }) => answers.broken({ text: message ?? "A file is missing." });
}

// Python cannot be interrupted without headers that a plain web server does not send.
function stopPython() {
  if (worker) Object.assign(worker, { onmessage: null, onerror: null }).terminate();
  worker = null;
}

function open(file) {
  if (!file) return;
  if (isRunning) stopPython();
  if (!worker) startPython();
  [latest, isRunning, result.hidden] = [file, true, true];
  show("busy", `Finding the nuclei in ${file.name}…`);
  const room = document.body.clientWidth - 32;
  worker.postMessage({ file, room, channel: channel.value, compiled: compiled.checked });
}

cancel.onclick = () => {
  if (!isRunning) return;
  stopPython();
  finish("ready", `The run on ${latest.name} was cancelled.`);
};
chooser.onchange = () => {
  open(chooser.files[0]);
  chooser.value = "";
};
channel.onchange = compiled.onchange = () => open(latest);
sample.onclick = async () => {
  const reply = await fetch("nuclei.png").catch(() => null);
  if (reply?.ok) open(new File([await reply.blob()], "sample.png"));
  else show("failed", "The sample could not be fetched.");
};
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  open(event.dataTransfer.files[0]);
};
startPython();
