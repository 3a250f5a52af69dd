// Usage: rhea_client.mjs PORT TOKEN send|receive ADDRESS COUNT. Prints what it receives as JSON.
import process from "node:process";
import rhea from "rhea";

const [port, password, verb, address, count] = process.argv.slice(2);
const connection = rhea.connect({ host: "127.0.0.1", port, username: "rhea", password, reconnect: false });
let [sent, done] = [0, 0];

function finishOne() {
  if (++done === Number(count)) connection.close();
}

connection.on("sendable", ({ sender }) => {
  for (; sender.sendable() && sent < Number(count); sent++) {
    sender.send({ body: { order: sent }, subject: "order", application_properties: { urgent: true } });
  }
});
connection.on("accepted", finishOne);
connection.on("message", ({ message }) => {
  const { body, subject, application_properties: properties } = message;
  process.stdout.write(`${JSON.stringify({ body, subject, properties })}\n`);
  finishOne();
});

if (verb === "send") connection.open_sender(address);
else connection.open_receiver(address);
