// A message's body as text, JSON, XML or hex. JSON and XML are only indented, never interpreted,
// so numbers keep their digits and entities stay as written.

/** @import {Message} from "../types.js" */

/** Keeps deeply nested text from growing with the square of its length. */
const DEEPEST_INDENT = 30;
const JSON_TOKEN = /"(?:[^"\\]|\\.)*"?|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s{}[\],:"]+/g;
const XML_TOKEN =
  /<!--[\s\S]*?(?:-->|$)|<!\[CDATA\[[\s\S]*?(?:\]\]>|$)|<(?:[^>"']|"[^"]*"?|'[^']*'?)*>?|[^<]+/g;

/** As much of the body as the node has given. @param {Message} message */
export function bytesOf({ body, body_base64, body_start_base64 }) {
  if (body !== undefined) return new TextEncoder().encode(body);
  return Uint8Array.from(atob(body_base64 ?? body_start_base64 ?? ""), (byte) =>
    byte.charCodeAt(0),
  );
}

/** Leaves out a last character that was cut in two. @param {Uint8Array} bytes */
const text = (bytes) => new TextDecoder().decode(bytes, { stream: true });

/** @param {string} decoded */
const isBinary = (decoded) => decoded.includes("\0") || decoded.includes("\uFFFD");

/** @param {number} depth */
const newLine = (depth) => `\n${"  ".repeat(Math.max(0, Math.min(depth, DEEPEST_INDENT)))}`;

/** @param {Uint8Array} bytes */
function json(bytes) {
  let depth = 0;
  const tokens = text(bytes).match(JSON_TOKEN) ?? [];
  const laidOut = tokens.map((token) => {
    if (token === "{" || token === "[") return token + newLine(++depth);
    if (token === "}" || token === "]") return newLine(--depth) + token;
    if (token === ",") return token + newLine(depth);
    return token === ":" ? ": " : token;
  });
  return laidOut.join("");
}

/** @param {Uint8Array} bytes */
function xml(bytes) {
  let [depth, mayClose] = [0, false];
  const tokens = (text(bytes).match(XML_TOKEN) ?? []).filter((token) => token.trim());
  const laidOut = tokens.map((token) => {
    if (!token.startsWith("<") || token.startsWith("<![")) return token;
    const closes = token.startsWith("</");
    const opens = !closes && !/^<[?!]/.test(token) && !token.endsWith("/>");
    if (closes) depth--;
    const line = closes && mayClose ? token : newLine(depth) + token;
    if (opens) depth++;
    mayClose = opens;
    return line;
  });
  return laidOut.join("").trimStart();
}

/** @param {Uint8Array} bytes */
function hex(bytes) {
  const lines = Array.from({ length: Math.ceil(bytes.length / 16) }, (_, line) => {
    const row = [...bytes.subarray(line * 16, line * 16 + 16)];
    const digits = row.map((byte) => byte.toString(16).padStart(2, "0")).join(" ");
    const letters = String.fromCharCode(
      ...row.map((byte) => (byte > 31 && byte < 127 ? byte : 46)),
    );
    return `${(line * 16).toString(16).padStart(6, "0")}  ${digits.padEnd(47)}  ${letters}`;
  });
  return lines.join("\n");
}

export const VIEWS = { Text: text, JSON: json, XML: xml, Hex: hex };

/** @param {Uint8Array} bytes @returns {keyof typeof VIEWS} */
export function likelyView(bytes) {
  const decoded = text(bytes);
  if (isBinary(decoded)) return "Hex";
  if (/^\s*(\{\s*"|\[\s*[{["])/.test(decoded)) return "JSON";
  return /^\s*</.test(decoded) ? "XML" : "Text";
}

/** @param {Message} message */
export function preview(message) {
  const decoded = text(bytesOf(message));
  return isBinary(decoded) ? "(binary)" : decoded;
}
