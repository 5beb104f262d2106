// Runs Python off the page's thread, so that the page can show progress.
import { loadPyodide } from "./pyodide.mjs";

async function start() {
  const [pyodide, archive] = await Promise.all([loadPyodide(), fetch("python.zip")]);
  if (!archive.ok) throw new Error(`python.zip could not be fetched (${archive.status})`);
  pyodide.unpackArchive(await archive.arrayBuffer(), "zip");
  return pyodide.pyimport("outline").outline;
}

// A Python error comes with its traceback, whose last line gives the cause.
const cause = (error) => String(error.message ?? error).trim().split("\n").pop();

try {
  const outline = await start();
  onmessage = ({ data: { picture, compiled } }) => {
    try {
      const progress = (done, total) => postMessage({ kind: "progress", share: done / total });
      const found = outline(picture.data, picture.width, picture.height, compiled, progress);
      postMessage({ kind: "result", picture, ...found.toJs() });
      found.destroy();
    } catch (error) {
      postMessage({ kind: "failure", text: `The model could not run. ${cause(error)}` });
    }
  };
  postMessage({ kind: "ready" });
} catch (error) {
  postMessage({ kind: "broken", text: cause(error) });
}
