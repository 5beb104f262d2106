// Reads the picture, hands it to the worker, and shows what comes back.
const MOST_PIXELS = 16_000_000;
const [controls, chooser, sample, compiled, bar, status, canvas] = [
  "controls", "chooser", "sample", "compiled", "bar", "status", "canvas",
].map((id) => document.getElementById(id));

function show(state, text) {
  document.body.dataset.state = state;
  status.textContent = text;
  controls.disabled = state === "busy" || state === "broken";
  bar.hidden = state !== "busy";
  bar.removeAttribute("value");
}

async function pixelsOf(file) {
  const bitmap = await createImageBitmap(file).catch(() => {
    throw new Error(`This browser cannot open ${file.name}. Use a PNG or JPEG picture.`);
  });
  const { width, height } = bitmap;
  if (width * height > MOST_PIXELS) {
    throw new Error(`${file.name} is ${width}x${height}, and this page takes 16 million pixels.`);
  }
  const drawing = new OffscreenCanvas(width, height).getContext("2d");
  drawing.drawImage(bitmap, 0, 0);
  return drawing.getImageData(0, 0, width, height);
}

function draw(picture) {
  Object.assign(canvas, { width: picture.width, height: picture.height, hidden: false });
  canvas.getContext("2d").putImageData(picture, 0, 0);
}

let latest;
async function open(file) {
  if (!file || controls.disabled) return;
  show("busy", `Finding the nuclei in ${file.name}…`);
  try {
    const picture = await pixelsOf(file);
    latest = file;
    draw(picture);
    worker.postMessage({ picture, compiled: compiled.checked });
  } catch (error) {
    canvas.hidden = true;
    show("failed", error.message);
  }
}

const answers = {
  ready: () => show("ready", "Drop a picture on this page, or choose one."),
  broken: ({ text }) => show("broken", `Python could not start. ${text}`),
  failure: ({ text }) => show("failed", text),
  progress: ({ share }) => (bar.value = share),
  result({ picture, covered, seconds }) {
    draw(picture);
    const share = `${(100 * covered).toFixed(1)}%`;
    show("done", `Nuclei cover ${share} of ${latest.name}. That took ${seconds.toFixed(2)} s.`);
  },
};
const worker = new Worker("worker.mjs", { type: "module" });
worker.onmessage = ({ data }) => answers[data.kind](data);
worker.onerror = ({ message }) => answers.broken({ text: message ?? "A file is missing." });

chooser.onchange = () => {
  open(chooser.files[0]);
  chooser.value = "";
};
compiled.onchange = () => open(latest);
sample.onclick = () =>
  fetch("nuclei.png")
    .then(async (reply) => open(new File([await reply.blob()], "the sample")))
    .catch(() => show("failed", "The sample could not be fetched."));
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  open(event.dataTransfer.files[0]);
};
