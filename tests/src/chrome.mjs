// Passes WGSL files through Chrome's compiler, which npm's `webgpu` package has, and prints its errors.
// Usage: node chrome.mjs FOLDER FILE...   where FOLDER holds node_modules.

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";

const [folder, ...files] = process.argv.slice(2);
const { create } = await import(pathToFileURL(join(folder, "node_modules/webgpu/index.js")));
// The null backend needs no GPU. The instance must outlive the device.
globalThis.gpu = create(["backend=null"]);
const device = await (await globalThis.gpu.requestAdapter()).requestDevice();

const errors = [];
for (const [shader, file] of files.entries()) {
  device.pushErrorScope("validation");
  const { messages } = await device.createShaderModule({ code: readFileSync(file, "utf8") }).getCompilationInfo();
  if (await device.popErrorScope()) {
    errors.push({ shader, messages: messages.map(({ lineNum, message }) => ({ line: lineNum, message })) });
  }
}
process.stdout.write(JSON.stringify(errors), () => process.exit(0));
