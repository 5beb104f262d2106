// Runs Python off the page's thread, so that the page can show progress and end a run.
import { loadPyodide } from "./pyodide.mjs";

// A Python error comes with its traceback, whose last line gives the cause.
const cause = (error) => String(error.message ?? error).trim().split("\n").pop();
const broken = (error) => postMessage({ kind: "broken", text: cause(error) });

// Pyodide only logs a failure to load its WebAssembly, and then waits for ever.
WebAssembly.instantiateStreaming = async (request, imports) => {
  try {
    return await WebAssembly.instantiate(await contentOf(request), imports);
  } catch (error) {
    broken(`pyodide.asm.wasm: ${cause(error)}`);
    return new Promise(() => {});
  }
};

async function contentOf(request) {
  const reply = await request;
  if (!reply.ok) throw new Error(`${reply.url} could not be fetched (${reply.status}).`);
  return reply.arrayBuffer();
}

async function start() {
  const [pyodide, archive] = await Promise.all([loadPyodide(), contentOf(fetch("python.zip"))]);
  pyodide.unpackArchive(archive, "zip");
  const { outline } = pyodide.pyimport("outline");
  postMessage({ kind: "ready" });
  return outline;
}

// PNG and TIFF may have 16 bits, of which a canvas keeps 8, so Python reads those.
async function read(file) {
  const content = new Uint8Array(await file.arrayBuffer());
  if (/^(\x89PNG|II[*+]\0|MM\0[*+])/.test(String.fromCharCode(...content.slice(0, 4)))) {
    return { content, shape: [] };
  }
  const bitmap = await createImageBitmap(file, { colorSpaceConversion: "none" }).catch(() => {
    throw new Error("it is not a TIFF, PNG or JPEG picture, or is damaged");
  });
  const { width, height } = bitmap;
  const drawing = new OffscreenCanvas(width, height).getContext("2d");
  drawing.drawImage(bitmap, 0, 0);
  return { content: drawing.getImageData(0, 0, width, height).data, shape: [height, width] };
}

const started = start();
started.catch(broken);
onmessage = async ({ data: { file, ...settings } }) => {
  const outline = await started;
  try {
    const progress = (done, total) => postMessage({ kind: "progress", share: done / total });
    const found = outline({ name: file.name, ...settings, ...(await read(file)) }, progress);
    const result = found.toJs();
    found.destroy();
    postMessage({ kind: result.problem ? "failure" : "result", ...result });
  } catch (error) {
    postMessage({ kind: "failure", problem: cause(error) });
  }
};
