// Runs JavaScript and TypeScript cells. __init__.py has the protocol.
//
// V8's console mode, which only the inspector offers, gives top-level await, the
// last value, and a `let` or `const` that a later cell may declare again.
'use strict';

// A cell may declare a global of any of these names.
const { Buffer } = require('node:buffer');
const fs = require('node:fs');
const { Session } = require('node:inspector');
const Module = require('node:module');
const net = require('node:net');
const path = require('node:path');
const process = require('node:process');
const { setImmediate } = require('node:timers');
const { pathToFileURL } = require('node:url');
const util = require('node:util');
const vm = require('node:vm');
const { Worker, isMainThread, parentPort, workerData } = require('node:worker_threads');

const CHANNEL = 3;
const INTERRUPTS = 4;
// How long the event loop has to notice an interrupt, before what holds it up is ended.
const PATIENCE_MS = 250;
const LONGEST_TEXT = 1 << 20;
const MOST_SOURCE_MAPS = 1000;
const NO_TRANSPILER =
  'TypeScript needs Node 22.13 or later, or else its compiler: run `npm install -g typescript@5` ' +
  'on the host or in the image, or send JavaScript';
const STILL_WAITING = 'The cell was at an await, and may go on from there in the background. Restart the kernel to end it.\n';
const OTHER_KEYWORD = ' in another way, maybe by an earlier cell: use the same keyword again, or another name';

/** @typedef {import('node:inspector').Runtime.RemoteObject} RemoteObject */

/**
 * Runs in a thread of its own, as a busy cell keeps the main one from hearing anything.
 * @param {Int32Array} running holds the number of the running cell, or 0, and then that of the last one whose code has ended
 */
function watchInterrupts(running) {
  new net.Socket({ fd: INTERRUPTS, writable: false }).on('data', () => {
    const cell = Atomics.load(running, 0);
    parentPort?.postMessage(cell);
    if (cell && Atomics.wait(running, 0, cell, PATIENCE_MS) === 'timed-out') {
      Atomics.store(running, 1, cell);
      const session = new Session();
      session.connectToMainThread();
      session.post('Runtime.terminateExecution', () => session.disconnect());
    }
  });
}

/** @type {Map<string, string>} For each of the latest TypeScript cells, where its script's lines came from. */
const sourceMaps = new Map();

/** @returns {((code: string, name: string) => string) | undefined} */
function findTranspiler() {
  const globalFolders = [path.join(process.execPath, '../../lib'), '/usr/local/lib'].map((lib) => `${lib}/node_modules`);
  let ts;
  try {
    ts = require(require.resolve('typescript', { paths: [process.cwd(), ...globalFolders] }));
  } catch {
    // Node's own may serve.
  }
  if (!ts?.transpileModule) {
    const strip = Module.stripTypeScriptTypes;
    return strip && ((code) => strip(code));
  }
  // An import that its own cell does not use is kept for the next.
  const module = ts.ModuleKind.Preserve ?? 'esnext';
  const compilerOptions = { target: 'es2022', module, verbatimModuleSyntax: true, alwaysStrict: false, sourceMap: true };
  Module._extensions['.ts'] = (/** @type {Module} */ loaded, /** @type {string} */ file) =>
    loaded._compile(ts.transpile(fs.readFileSync(file, 'utf8'), { target: 'es2022', module: 'commonjs', esModuleInterop: true }), file);
  return (code, name) => {
    const { outputText, sourceMapText, diagnostics } = ts.transpileModule(code, { compilerOptions, reportDiagnostics: true });
    const fault = diagnostics.find((/** @type {{file?: object}} */ each) => each.file);
    if (sourceMaps.set(name, sourceMapText).size > MOST_SOURCE_MAPS) sourceMaps.delete(sourceMaps.keys().next().value);
    if (!fault) return outputText;
    const line = fault.file.getLineAndCharacterOfPosition(fault.start).line + 1;
    throw new SyntaxError(`${ts.flattenDiagnosticMessageText(fault.messageText, '\n')} (line ${line})`);
  };
}

const MODULE_SYNTAX = new RegExp(
  [
    /(?<![.\w$])import(?=\s*\((?![^()]*\)\s*\{)|\.meta\b)/,
    /\bimport\s*(?:(?<names>[\w$\s,*]*(?:\{[^{}]*\})?)\s*from\s*)?(?<source>'[^'\n]*'|"[^"\n]*")(?:\s*with\s*(?<options>\{[^{}]*\}))?/,
    /(?<![.\w$])export\s*(?:\{[^{}]*\}|\*(?:\s*as\s+[\w$]+)?)\s*from\s*(?<passedOn>'[^'\n]*'|"[^"\n]*")/,
    /(?<![.\w$])export\s+default\b(?<unnamed>(?!\s+(?:(?:async\s+)?function[\s*]+|class\s+(?!extends\b))[\w$]) ?)/,
    /(?<![.\w$])export(?:\s*\{[^{}]*\};?|\s+default\b|(?=\s+(?:const|let|var|class|function|async)\b))/,
  ].map((each) => each.source).join('|'),
  'g',
);

/**
 * Says whether what follows the text would be code, and not in a string or a comment.
 * @param {string} before
 * @param {string} after
 */
function isCode(before, after) {
  /** @param {string} inserted */
  const isStray = (inserted) => {
    try {
      new vm.Script(`(async () => {${before}${inserted}${after}\n})`);
      return false;
    } catch (error) {
      return /** @type {Error} */ (error).message === 'Invalid or unexpected token';
    }
  };
  return isStray('\x01') && !isStray('');
}

/**
 * Rewrites imports and exports, which a script cannot have, and keeps the line numbers.
 * @param {string} code
 */
function asScript(code) {
  let script = '';
  let end = 0;
  for (const { 0: text, index, groups = {} } of code.includes('port') ? code.matchAll(MODULE_SYNTAX) : []) {
    script += code.slice(end, index);
    end = index + text.length;
    if (!isCode(script, code.slice(index))) {
      script += text;
      continue;
    }
    if (groups.source) {
      const [, first, all, some] = /^\s*([\w$]+)?[\s,]*(?:\*\s*as\s+([\w$]+))?\s*(?:\{([^]*)\})?/.exec(groups.names ?? '') ?? [];
      const load = `await __cellar.import(${groups.source}, { with: ${groups.options ?? '{}'} })`;
      const names = [first && `default: ${first}`, some?.replace(/\/\/.*/g, '').replace(/\s+as\s+/g, ': ')].filter(Boolean);
      script += `const {${names}} = __cellar.exportsOf(${load})${all ? `, ${all} = ${load}` : ''};`.replaceAll('\n', ' ');
    } else if (groups.passedOn) {
      script += `void await __cellar.import(${groups.passedOn});`;
    } else if (groups.unnamed !== undefined) {
      script += '__cellar.default = '; // an object or a nameless function cannot begin a statement
    } else if (text === 'import') {
      script += '__cellar.import';
    }
    script += text.replace(/[^\n]/g, '');
  }
  return script + code.slice(end);
}

/**
 * Compiles a cell that can do without the console mode, which is several times slower.
 * @param {string} script
 * @param {number} cell
 */
function compilePlain(script, cell) {
  try {
    return /\b(await|let|const|class)\b/.test(script) ? undefined : new vm.Script(script, { filename: `cell-${cell}` });
  } catch {
    return undefined; // the console mode reports it
  }
}

/** Has `require` and `import` look from the working folder. */
function resolveFromHere() {
  const file = path.join(process.cwd(), 'cell.cjs');
  const loader = new Module(file);
  loader._compile('exports.load = (name, options) => import(name, options)', file);
  const module = { exports: {} };
  const require = Object.assign(Module.createRequire(file), { main: module });
  Object.assign(globalThis, { require, module, exports: module.exports, __dirname: process.cwd(), __filename: file });
  /** @type {(name: string, options?: object) => Promise<object>} */
  const load = async (name, options) => {
    const typed = /^\.*\//.test(name) && `${path.resolve(file, '..', name.replace(/\.[jt]s$/, ''))}.ts`;
    return typed && Module._extensions['.ts'] && fs.existsSync(typed) ? require(typed) : loader.exports.load(name, options);
  };
  return Object.assign(load, { meta: { url: pathToFileURL(file).href, dirname: process.cwd(), filename: file, main: true } });
}

/**
 * Makes a name that the module lacks an error, as it is in a real import.
 * @param {object} loaded
 */
function exportsOf(loaded) {
  return new Proxy(loaded, {
    get(target, name) {
      if (!(name in target)) throw new SyntaxError(`The module has no export named '${String(name)}'`);
      return Reflect.get(target, name);
    },
  });
}

/** Node remembers for ever that it found no package.json, so it must not look for a package that may be installed later. */
function forgetMissingPackages() {
  const findPath = Module._findPath;
  /** @type {(request: string, folders: string[] | null, ...rest: unknown[]) => unknown} */
  Module._findPath = (request, folders, ...rest) => {
    const name = /^(@[^/]+\/)?[^./][^/]*/.exec(request)?.[0];
    const has = (/** @type {string} */ folder) => ['', '.js', '.json', '.node'].some((end) => fs.existsSync(`${folder}/${name}${end}`));
    return findPath(request, name ? folders?.filter(has) : folders, ...rest);
  };
}

/** @param {...string} fields */
function encode(...fields) {
  return [0, 1, 2, 3].map((at) => `${(fields[at] ?? '').slice(0, LONGEST_TEXT).replaceAll('\0', '\\0')}\0`).join('');
}

/** @type {(place: string, name: string, line: string, column: string) => string} */
function placeInSource(place, name, line, column) {
  const map = sourceMaps.get(name);
  const found = map && new Module.SourceMap(JSON.parse(map)).findEntry(Number(line) - 1, Number(column) - 1);
  return found && 'originalLine' in found ? `${name}:${found.originalLine + 1}:${found.originalColumn + 1}` : place;
}

/** @param {unknown} error */
function traceback(error) {
  const isOurs = (/** @type {string} */ line) => /^\s+at /.test(line) && (line.includes(__filename) || /[ (]node:|new Promise/.test(line));
  const lines = util.inspect(error).replace(/\b(cell-\d+):(\d+):(\d+)/g, placeInSource).split('\n');
  return `${lines.flatMap((line) => (!isOurs(line) ? [line] : line.endsWith('{') ? ['{'] : [])).join('\n')}\n`;
}

/** @param {unknown} error */
function describe(error) {
  if (!util.types.isNativeError(error) && !(error instanceof Error)) {
    return encode('error', 'Error', util.format('%s', error), `Uncaught ${util.inspect(error)}\n`);
  }
  if (error instanceof SyntaxError && error.message.endsWith('has already been declared')) {
    error.stack = error.stack?.replace(error.message, (error.message += OTHER_KEYWORD));
  }
  return encode('error', String(error.name), String(error.message), traceback(error));
}

/** @param {boolean} isTypeScript */
function serve(isTypeScript) {
  const running = new Int32Array(new SharedArrayBuffer(8));
  const session = new Session();
  // TypeScript imports types by the same syntax, and no module has those when it runs.
  const ours = { import: resolveFromHere(), exportsOf: isTypeScript ? Object : exportsOf, taken: /** @type {unknown} */ (undefined) };
  let transpile = isTypeScript ? undefined : (/** @type {string} */ code) => code;

  /** @type {(cell: number, answers: string) => void} */
  const finish = (cell, answers) => {
    if (Atomics.compareExchange(running, 0, cell, 0) !== cell) return; // it was interrupted
    Atomics.notify(running, 0);
    channel.write(answers);
  };

  /** @type {(remote: RemoteObject) => unknown} */
  const take = ({ objectId, value, unserializableValue: text }) => {
    if (!objectId) return text ? (text.endsWith('n') ? BigInt(text.slice(0, -1)) : Number(text)) : value;
    session.post('Runtime.callFunctionOn', { objectId, functionDeclaration: 'function () { "use strict"; __cellar.taken = this }' });
    session.post('Runtime.releaseObjectGroup', { objectGroup: 'cell' });
    const { taken } = ours;
    ours.taken = undefined;
    return taken;
  };

  /** @type {(cell: number, folder: string, code: string) => Promise<string>} */
  const evaluate = async (cell, folder, code) => {
    if (folder) {
      process.chdir(folder);
      ours.import = resolveFromHere();
    }
    transpile ??= findTranspiler();
    if (!transpile) return encode('refused', NO_TRANSPILER);
    const script = asScript(transpile(code.replace(/^#!/, '//'), `cell-${cell}`));
    const plain = compilePlain(script, cell);
    // In a task of the promises' queue, which an interrupt may end halfway.
    let [value] = await (plain ? Promise.resolve().then(() => [plain.runInThisContext({ displayErrors: false })]) : inConsole(cell, script));
    if (util.types.isPromise(value)) value = await value;
    const ending = process.exitCode ? encode('exit', String(Number(process.exitCode) & 255)) : encode('done');
    return (value === undefined ? '' : encode('value', util.inspect(value, { maxStringLength: LONGEST_TEXT }))) + ending;
  };

  /** @type {(cell: number, script: string) => Promise<unknown[]>} The list keeps a value that has a `then` from being awaited. */
  const inConsole = async (cell, script) => {
    const expression = `${script}\n//# sourceURL=cell-${cell}`;
    const { result, exceptionDetails } = await new Promise((resolve, reject) => {
      const request = { expression, replMode: true, objectGroup: 'cell' };
      session.post('Runtime.evaluate', request, (error, reply) => (error ? reject(error) : resolve(reply)));
    });
    const value = take(exceptionDetails?.exception ?? result);
    if (exceptionDetails) {
      if (value instanceof SyntaxError && !value.stack?.includes('cell-')) value.stack += `\n    at cell-${cell}:${exceptionDetails.lineNumber + 1}`;
      throw value;
    }
    return [value];
  };

  /** @param {string[]} fields */
  const run = ([number, folder, code, , ...changes]) => {
    for (const change of changes) {
      const [name] = change.split('=', 1);
      if (name === change) delete process.env[name];
      else process.env[name] = change.slice(name.length + 1);
    }
    const cell = Number(number);
    process.exitCode = undefined;
    Atomics.store(running, 0, cell);
    channel.write(encode('begun'));
    evaluate(cell, folder, code)
      .catch((error) => (error?.code === 'ERR_INSPECTOR_COMMAND' && /terminated/.test(error.message) ? encode('done') : describe(error)))
      .catch(() => encode('error', 'Error', 'the cell threw a value that cannot be shown'))
      .then((answers) => {
        Atomics.store(running, 1, cell);
        setImmediate(finish, cell, answers); // after what the cell left for the next tick
      });
  };

  const channel = new net.Socket({ fd: CHANNEL }).setEncoding('utf8').on('close', () => process.reallyExit(1));
  let received = '';
  channel.on('data', (text) => {
    received += text;
    const fields = received.endsWith('\0') ? received.split('\0').slice(0, -1) : [];
    if (fields.length === 4 + Number(fields[3])) {
      received = '';
      setImmediate(run, fields); // an interrupt must not end the socket's own code halfway
    }
  });

  forgetMissingPackages();
  session.connect();
  Object.defineProperty(globalThis, '__cellar', { value: ours });
  // All that a cell prints is then in the pipes when it ends.
  for (const stream of [process.stdout, process.stderr]) stream._handle?.setBlocking(true);
  process.on('SIGINT', () => {});
  process.on('uncaughtException', (error) => fs.writeSync(2, Buffer.from(`Uncaught ${traceback(error)}`)));
  // It ends the cell and keeps the kernel. An exception would not do, as the cell could catch that.
  process.exit = (status) => {
    const cell = Atomics.load(running, 0);
    if (cell) setImmediate(finish, cell, encode('exit', String(Number(status ?? process.exitCode ?? 0) & 255)));
    process.exitCode = undefined;
    session.post('Runtime.terminateExecution');
    for (;;);
  };
  new Worker(__filename, { workerData: running, execArgv: [] }).on('message', (cell) => {
    if (!cell || Atomics.load(running, 0) !== cell) return;
    if (Atomics.load(running, 1) < cell) fs.writeSync(2, STILL_WAITING);
    finish(cell, encode('done'));
  });
}

if (isMainThread) serve(process.argv.splice(2)[0] === 'typescript');
else watchInterrupts(workerData);
