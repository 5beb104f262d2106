// Runs `python -m MODULE ARGUMENTS` or `python SCRIPT ARGUMENTS` in Pyodide, in the current folder.
import { realpathSync } from "node:fs";
import { dirname } from "node:path";
import { fileURLToPath } from "node:url";
import { loadPyodide } from "pyodide";

const pyodide = await loadPyodide({ env: { ...process.env, HOME: "/home/pyodide" } });
pyodide.mountNodeFS("/site", `${dirname(fileURLToPath(import.meta.url))}/site`);
pyodide.mountNodeFS("/project", process.cwd());
const data = process.env.PLANER_TEST_DATA;
if (data) pyodide.mountNodeFS("/data", realpathSync(data)); // a link cannot be mounted
pyodide.globals.set("words", pyodide.toPy(process.argv.slice(2)));
process.exitCode = pyodide.runPython(`
import os, runpy, site, sys

site.addsitedir("/site")
os.chdir("/project")
if os.path.isdir("/data"):
    os.environ["PLANER_TEST_DATA"] = "/data"
run, sys.argv = (runpy.run_module, words[1:]) if words[0] == "-m" else (runpy.run_path, words)
status = 0
try:
    run(sys.argv[0], run_name="__main__")
except SystemExit as end:
    status = int(end.code or 0)
status
`);
