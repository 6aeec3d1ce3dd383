// Refuses any connection beyond loopback, and fails the test, as frameworks swallow errors.
import { Socket } from "node:net";

const connect = Socket.prototype.connect;
Socket.prototype.connect = function (...given) {
  const [first, second] = given.flat();
  const host = typeof first === "object" ? first.host : second;
  if (typeof host === "string" && !["127.0.0.1", "::1", "localhost"].includes(host)) {
    process.exitCode = 1;
    throw new Error(`the tests may reach only loopback, not ${host}`);
  }
  return connect.apply(this, given);
};

delete process.env.CELLAR_URL;
delete process.env.CELLAR_TOKEN;
process.env.CELLAR_BACKEND ??= "native"; // never the container engine of whoever runs the tests
process.env.CELLAR_PRELOAD = "json"; // a server starts sooner without pandas
