// Prints what the client would post for each exchange on standard input, or null for what is no model call.
const { readFileSync } = require("node:fs");

const { Exchange } = require(`${process.argv[2]}/exchange.js`);
const { BodyReader } = require(`${process.argv[2]}/reading/body.js`);
const { endpointAt, readRequest } = require(`${process.argv[2]}/reading/requests.js`);

const { feed } = BodyReader.prototype;

const posted = JSON.parse(readFileSync(0)).map(({ url, request, status, headers, body, piece }) => {
  const endpoint = endpointAt(url);
  const read = endpoint && readRequest(endpoint, request);
  if (!read?.members) return null;
  const turn = { begin: () => ({ turn }), uncount() {}, post() {} };
  // An exchange gathers its pieces, so it is the reader under it that gets them one by one.
  BodyReader.prototype.feed = function (bytes) {
    for (let start = 0; start < bytes.length; start += piece) feed.call(this, bytes.subarray(start, start + piece));
  };
  const exchange = new Exchange([turn], read);
  exchange.answered(status, Object.entries(headers), false);
  const bytes = Buffer.from(body, "base64");
  for (let start = 0; start < bytes.length; start += piece) exchange.feed(bytes.subarray(start, start + piece));
  exchange.end();
  return `{${read.members()}${exchange.read().members}}`;
});
console.log(JSON.stringify(posted));
