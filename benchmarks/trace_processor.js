// Hosts the WebAssembly build of Perfetto's trace processor, which expects to be a web worker.
// Run in the folder that holds engine_bundle.js. Requests come on stdin, replies go to stdout.
const { readFileSync } = require("fs");

globalThis.self = globalThis;
globalThis.location = { href: "file:///" };
globalThis.WorkerGlobalScope = class {};
globalThis.XMLHttpRequest = class {
  open(method, file) {
    this.file = file;
  }
  send() {
    this.response = readFileSync(this.file);
  }
};
console.log = console.error;

// With `process` hidden, the bundle takes its browser path.
Function("process", readFileSync("engine_bundle.js", "utf8"))(undefined);

const channel = { postMessage: (reply) => process.stdout.write(reply) };
globalThis.onmessage({ data: channel });
setTimeout(() => process.stdin.on("data", (request) => channel.onmessage({ data: request })));
