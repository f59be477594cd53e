// What `limbo-verify verify limbo --signature VALUE FILE` does, as a careful script would.
const { createHmac, timingSafeEqual } = require("node:crypto");
const { readFileSync } = require("node:fs");

function refuse(error) {
  console.log(JSON.stringify({ ok: false, error }));
  process.exit(1);
}

const [signature, file] = process.argv.slice(2);
const body = readFileSync(file);
const parts = signature.split(",").map((part) => part.trim().split("="));
const time = parts.find(([name]) => name === "t")?.[1];
const macs = parts.filter(([name, hex]) => name === "v1" && /^[0-9a-f]{64}$/i.test(hex));
if (!/^\d+$/.test(time) || macs.length === 0) refuse("malformed_signature");

const hmac = createHmac("sha256", process.env.LIMBO_WEBHOOK_SECRET);
const expected = hmac.update(`${time}.`).update(body).digest();
if (!macs.some(([, hex]) => timingSafeEqual(Buffer.from(hex, "hex"), expected))) {
  refuse("bad_signature");
}
const age = Math.floor(Date.now() / 1000) - Number(time);
if (Math.abs(age) > 300) refuse(age > 0 ? "too_old" : "too_new");

const event = JSON.parse(body);
console.log(JSON.stringify({ ok: true, provider: "limbo", id: event.id, type: event.type, event }));
