// Getting a token: from the link that `waypost console` opens, or pasted.

import { call, isProblem, reasonOf, token } from "../api.js";
import { form } from "../dialogs.js";
import { h } from "../dom.js";
import { input, prose } from "../parts.js";

export const TICKET = "#ticket=";

export const brand = () => [h("img", { src: "/console/icon.svg", alt: "" }), h("b", {}, "Waypost")];

/** @param {string} [secret] */
async function machineName(secret) {
  /** @type {{machine: string}} */
  const { machine } = await call("GET", "/v1/whoami", { secret });
  return machine;
}

async function useTicket() {
  const secret = location.hash.slice(TICKET.length);
  history.replaceState(null, "", "#/");
  /** @type {{token: string}} */
  const answer = await call("POST", "/v1/console/sign-in", { secret });
  token.keep(answer.token, true);
}

/** Resolves to the node's name once there is a good token. @returns {Promise<string>} */
export async function signIn() {
  let trouble = "";
  if (location.hash.startsWith(TICKET)) {
    trouble = await useTicket().then(() => "", reasonOf);
  }
  try {
    if (token.get()) return await machineName();
  } catch (error) {
    const hasEnded = isProblem(error, "unauthorized");
    if (hasEnded) token.forget();
    trouble ||= hasEnded
      ? "The sign-in has ended, as it does when the node restarts."
      : reasonOf(error);
  }
  return new Promise((resolve) => {
    const content = [
      h("h1", { class: "brand" }, brand()),
      trouble && h("p", { class: "notice warn" }, prose(trouble)),
      h("p", {}, prose("On the node's machine, `waypost console` opens this page signed in.")),
      h("p", {}, prose("Or paste a token from `waypost token create NAME --rights all`.")),
      input("Token", { name: "token", type: "password", required: true, autofocus: true }),
    ];
    const box = form(content, h("button", { class: "primary" }, "Sign in"), async (fields) => {
      const machine = await machineName(encodeURIComponent(fields("token")));
      token.keep(fields("token"), false);
      resolve(machine);
    });
    document.body.replaceChildren(h("main", { class: "sign-in card" }, box));
  });
}
