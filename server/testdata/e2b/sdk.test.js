// test_javascript.py runs this, with the SDK's variables set.
import assert from 'node:assert/strict'
import test from 'node:test'

import { CommandExitError, Sandbox, TimeoutError } from '@e2b/code-interpreter'

for (const name of ['E2B_API_URL', 'E2B_SANDBOX_URL']) assert.match(process.env[name], /^http:\/\/127\.0\.0\.1:/)

function withSandbox(name, body, options = {}) {
  test(name, async () => {
    const sandbox = await Sandbox.create(options)
    try {
      await body(sandbox)
    } finally {
      await sandbox.kill()
    }
  })
}

const metadata = { 'group & co': '100% é+=' }

withSandbox(
  'a sandbox from creation to its end',
  async (sandbox) => {
    const listed = await Sandbox.list({ query: { metadata } }).nextItems()
    assert.deepEqual(listed.map((each) => [each.sandboxId, each.metadata]), [[sandbox.sandboxId, metadata]])
    await sandbox.setTimeout(900_000)
    assert.ok((await sandbox.getInfo()).endAt - Date.now() > 800_000)
    assert.equal((await sandbox.getMetrics()).at(-1).memTotal, 2 ** 31)
    const again = await Sandbox.connect(sandbox.sandboxId)
    assert.equal((await again.runCode('import os; os.environ["COLOUR"]')).text, 'teal')
    assert.deepEqual([await again.isRunning(), await again.kill()], [true, true])
    assert.deepEqual([await sandbox.isRunning(), await sandbox.kill()], [false, false])
  },
  { metadata, envs: { COLOUR: 'teal' } },
)

withSandbox('characters survive the ends of chunks', async (sandbox) => {
  const execution = await sandbox.runCode('print("☃😀" * 200_000)')
  assert.ok(execution.logs.stdout.join('') === '☃😀'.repeat(200_000) + '\n')
})

withSandbox('results, errors and contexts', async (sandbox) => {
  const code = 'import pandas, matplotlib.pyplot as plt; plt.plot([1]); plt.show(); pandas.DataFrame({"n": [1, 2]})'
  const [chart, frame] = (await sandbox.runCode(code)).results
  assert.match(chart.png, /^iVBOR/)
  assert.deepEqual(frame.data, { n: [1, 2] })
  const context = await sandbox.createCodeContext({ cwd: '/tmp' })
  assert.equal((await sandbox.runCode('plt', { context })).error.name, 'NameError')
  assert.deepEqual((await sandbox.listCodeContexts()).map((each) => each.cwd), ['/home/user', '/home/user', '/tmp'])
  await sandbox.restartCodeContext(context)
  await sandbox.removeCodeContext(context)
  await assert.rejects(sandbox.runCode('1', { context }), /no context/)
})

withSandbox('a timeout keeps the kernel, and a kill is no success', async (sandbox) => {
  await sandbox.runCode('import time; x = 42')
  await assert.rejects(sandbox.runCode('time.sleep(600)', { timeoutMs: 500 }), TimeoutError)
  assert.equal((await sandbox.runCode('x', { timeoutMs: 45_000 })).text, '42')
  const onStdout = () => void sandbox.kill()
  await assert.rejects(sandbox.runCode('print(1); time.sleep(600)', { onStdout }), /sandbox was killed/)
})

withSandbox('files', async ({ files }) => {
  const names = ['/home/user/a/one', '/tmp/"two" é']
  assert.deepEqual((await files.write(names.map((path) => ({ path, data: path })))).map((each) => each.path), names)
  assert.equal(await files.read(names[1]), names[1])
  await files.write('bytes', new Uint8Array([0, 255]).buffer, { gzip: true })
  assert.deepEqual(await files.read('bytes', { format: 'bytes' }), new Uint8Array([0, 255]))
  assert.deepEqual([await files.makeDir('b'), await files.makeDir('b')], [true, false])
  assert.equal((await files.rename('a/one', 'b/one')).size, names[0].length)
  await files.remove('a')
  assert.deepEqual((await files.list('.', { depth: 2 })).map((each) => each.name).slice(-3), ['b', 'one', 'bytes'])
  assert.equal(await files.exists('a'), false)
})

withSandbox('commands', async ({ commands }) => {
  assert.equal((await commands.run('pwd')).stdout, '/home/user\n')
  await assert.rejects(commands.run('exit 3'), (error) => error instanceof CommandExitError && error.exitCode === 3)
  await assert.rejects(commands.run('sleep 600', { timeoutMs: 500 }), TimeoutError)
  const first = await commands.run('head -n 1', { background: true, stdin: true, timeoutMs: 0 })
  await first.disconnect()
  const second = await commands.connect(first.pid)
  await commands.sendStdin(first.pid, 'hello\n')
  assert.equal((await second.wait()).stdout, 'hello\n')
  const sleeper = await commands.run('sleep 600', { background: true })
  assert.deepEqual([await sleeper.kill(), await commands.kill(sleeper.pid)], [true, false])
})

withSandbox('a watch streams changes', async (sandbox) => {
  let report
  const seen = new Promise((resolve) => (report = resolve))
  const watch = await sandbox.files.watchDir('/tmp', (event) => event.name === 'sub/a' && report(event.type), { recursive: true })
  await sandbox.commands.run('mkdir /tmp/sub; touch /tmp/sub/a')
  assert.equal(await seen, 'create')
  await watch.stop()
})

withSandbox('a pause, a snapshot and a fork keep the variables', async (sandbox) => {
  await sandbox.runCode('total = 42')
  assert.equal(await sandbox.pause(), true)
  assert.equal((await sandbox.getInfo()).state, 'paused')
  assert.equal(await sandbox.isRunning(), false)
  await sandbox.connect()
  const { snapshotId } = await sandbox.createSnapshot()
  const copies = [await Sandbox.create(snapshotId), ...(await sandbox.fork())]
  assert.equal(await Sandbox.deleteSnapshot(snapshotId), true)
  for (const each of [sandbox, ...copies]) assert.equal((await each.runCode('total')).text, '42')
  for (const copy of copies) await copy.kill()
})

withSandbox('what is not offered says so', async (sandbox) => {
  for (const [call, cause] of [
    [() => sandbox.runCode('1', { language: 'java' }), /does not offer the language "java"/],
    [() => sandbox.createCodeContext({ language: 'go' }), /does not offer the language "go"/],
    [() => sandbox.commands.run('id', { user: 'root' }), /does not offer the user "root"/],
    [() => Sandbox.create('desktop'), /no template "desktop"/],
    [() => Sandbox.create({ timeoutMs: 86_400_000 }), /limit of 1800 s/],
  ]) {
    await assert.rejects(call, cause)
  }
})
